#include "job/request_jobs.hpp"

#include <algorithm>
#include <utility>

#include "base/error_text.hpp"
#include "config/compiled_languages.hpp"

namespace sandhost::detail {
namespace {

// Small input files are sent in batches of at most this many, and of this many bytes in all.
constexpr size_t kBatchFiles = 64;
constexpr size_t kBatchBytes = size_t{64} << 10;

// Writes the small files at the start of `files` in one round trip. Returns how many of them are
// known to be in place.
Task<size_t> write_batch(RunningSandbox& sandbox, std::span<const File> files,
                         OperationState& operation) {
  GuestLink& link = sandbox.link();
  std::list<Channel> writes = std::exchange(sandbox.early_writes, {});
  if (writes.empty()) writes = begin_writes(sandbox, files, operation);
  const auto deadline = Clock::now() + sandbox.backend.start_timeout;
  size_t written = 0;
  for (const Channel& write : writes) {
    while (!write.is_over() && Clock::now() < deadline) {
      co_await operation.waker->sleep_until(deadline);
      operation.check_cancelled();
    }
    if (!write.is_over()) link.close("its guest did not answer within start_timeout");
    if (!write.outcome || write.outcome->ending != protocol::EndReason::finished) break;
    ++written;
  }
  co_return written;
}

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

std::list<Channel> begin_writes(RunningSandbox& sandbox, std::span<const File> files,
                                OperationState& operation) {
  GuestLink& link = sandbox.link();
  std::list<Channel> writes;
  link.send_together([&] {
    size_t bytes = 0;
    for (const File& file : files.first(std::min(files.size(), kBatchFiles))) {
      bytes += file.content.size();
      if (bytes > kBatchBytes) break;
      const GuestJob job = file_job(file, sandbox.backend);
      Channel& write = writes.emplace_back(link, *operation.waker, job.type, job.payload);
      if (!file.content.empty()) write.send(Type::input, file.content);
      write.send(Type::input_end);
    }
  });
  return writes;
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
                            .cpu = cpu,
                            .has_tools = !request.tools.empty()}),
          .input = request.input,
          .takes_input = has_input,
          .streaming = streaming,
          .output_limit = output_limit,
          .timeout = timeout,
          .cpu = cpu,
          .takes_cpu_turn = request.session.empty(),
          .package = how.package,
          .request_with_tools = request.tools.empty() ? nullptr : &request,
          .driver = how.driver};
}

Task<> send_files(RunningSandbox& sandbox, const Request& request, OperationState& operation) {
  // A batch goes on after a failure, and must not overwrite a session's files by that.
  const bool uses_batches = request.session.empty() && sandbox.link().is_duplex();
  for (std::span<const File> rest(request.files); !rest.empty();) {
    size_t written = 0;
    if (uses_batches) written = co_await write_batch(sandbox, rest, operation);
    // A file that is large, or that has failed, goes by itself, which gives its exact error.
    const File& file = rest.front();
    rest = rest.subspan(std::max<size_t>(written, 1));
    if (written > 0) continue;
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
