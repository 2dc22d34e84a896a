#include "job/request_jobs.hpp"

#include "base/error_text.hpp"
#include "config/compiled_languages.hpp"

namespace sandhost::detail {
namespace {

// The dynamic loader and the C library read these variables only as a process starts.
void warn_of_start_up_variables(const Dictionary& env, Result& result) {
  for (const auto& [name, value] : env) {
    if (!name.starts_with("LD_") && !name.starts_with("MALLOC_") && name != "GLIBC_TUNABLES")
      continue;
    result.warnings.push_back(
        name +
        " is read only at start-up, so it reached the cell's children but not "
        "its interpreter; for that, set it when you open the session");
  }
}

}  // namespace

GuestJob file_job(const File& file, const BackendConfig& backend) {
  return {.type = Type::write_file,
          .payload = protocol::encode(protocol::FileRequest{file.path, file.mode}),
          .input = file.content,
          .takes_input = true,
          .timeout = backend.start_timeout};
}

GuestJob code_job(const Request& request, const std::string& language, const BackendConfig& backend,
                  const ResolvedLimits& limits, Streaming streaming, Timekeeper timekeeper) {
  const bool is_unlimited = streaming.output && streaming.output_only &&
                            !limits.has_own_output_limit && !request.limits.output;
  const uint64_t output_limit = is_unlimited ? 0 : limits.output;
  const bool has_input = !request.input.empty() || streaming.input;
  const protocol::Language& how = backend.languages.at(language);
  protocol::CpuTerms cpu = limits.cpu_terms();
  cpu.wants_reports = true;
  const Duration timeout = request.timeout.value_or(limits.timeout);
  if (timekeeper == Timekeeper::guest) cpu.timeout_ms = static_cast<uint64_t>(timeout.count());
  return {.type = Type::run,
          .payload = protocol::encode(
              protocol::Run{.language = fitted_to_code(how, request.code),
                            .code = request.code,
                            .environment = to_environment(request.env),
                            .in_session = !request.session.empty(),
                            .has_input = has_input,
                            .output_limit = output_limit,
                            .as_script = request.as_script && !request.session.empty(),
                            .omits_files = request.omits_files,
                            .cpu = cpu}),
          .input = request.input,
          .takes_input = has_input,
          .streaming = streaming,
          .output_limit = output_limit,
          .timeout = timeout,
          .cpu = cpu,
          .takes_cpu_turn = request.session.empty(),
          .package = how.package};
}

Task<> send_files(RunningSandbox& sandbox, const Request& request, OperationState& operation) {
  for (const File& file : request.files) {
    const GuestJob job = file_job(file, sandbox.backend);
    Result sent;
    co_await exchange(sandbox, job, operation, sent);
    operation.check_cancelled();
    if (!sent.error) continue;
    Failure& failure = *sent.error;
    failure.message = "cannot write the input file " + quote(file.path) + ": " + failure.message;
    if (sent.status == Status::lost || sent.status == Status::timeout) {
      throw Error(ErrorCode::unavailable, failure.message);
    }
    throw Error(failure, Status::rejected);
  }
}

Task<> run_request(RunningSandbox& sandbox, const Request& request, const std::string& language,
                   OperationState& operation, Result& result, RepeatFilter* repeat_filter) {
  // The limits are resolved first, so that a request which asks for too much overwrites no file.
  const ResolvedLimits limits = sandbox.limits.for_job(sandbox.backend, request.limits);
  if (!request.files.empty()) co_await send_files(sandbox, request, operation);
  if (!sandbox.link().is_open()) {
    throw Error(ErrorCode::unavailable, "the sandbox was lost: " + sandbox.link().why_closed());
  }
  GuestJob job = code_job(request, language, sandbox.backend, limits, operation.streaming);
  job.repeat_filter = repeat_filter;
  co_await exchange(sandbox, job, operation, result);
  const bool has_driver = sandbox.backend.languages.at(language).driver != protocol::Driver::none;
  if (!request.session.empty() && !request.as_script && has_driver) {
    warn_of_start_up_variables(request.env, result);
  }
}

}  // namespace sandhost::detail
