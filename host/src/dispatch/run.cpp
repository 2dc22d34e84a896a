#include "dispatch/run.hpp"

#include "dispatch/exchange.hpp"

namespace sandhost::detail {
namespace {

Task<> send_file(Sandbox& sandbox, const File& file, Progress& progress) {
  const Job job{.type = Type::write_file,
                .payload = protocol::encode(protocol::Path{file.path, file.mode}),
                .input = file.content,
                .takes_input = true,
                .timeout = sandbox.backend.start_timeout};
  Result sent;
  co_await exchange(sandbox, job, progress, sent);
  progress.check_cancelled();
  if (!sent.error) co_return;
  const std::string why =
      "cannot write the input file " + quote(file.path) + ": " + sent.error->message;
  if (sent.status == Status::lost || sent.status == Status::timeout) {
    throw Error(kUnavailable, why, Status::unavailable);
  }
  throw Error(sent.error->name, why, Status::rejected);
}

}  // namespace

Task<> run_in(Sandbox& sandbox, const Request& request, const std::string& language,
              Progress& progress, Result& result) {
  const uint64_t output_limit = request.limits.output
                                    ? Budget::of(sandbox.backend, request.limits).output
                                    : sandbox.budget.output;
  for (const File& file : request.files) co_await send_file(sandbox, file, progress);
  if (!sandbox.link().is_open()) {
    throw Error(kUnavailable, "the sandbox was lost: " + sandbox.link().why_closed(),
                Status::unavailable);
  }
  const bool has_input = !request.input.empty() || progress.streaming.input;
  const Job job{
      .type = Type::run,
      .payload = protocol::encode(protocol::Run{.language = sandbox.backend.languages.at(language),
                                                .code = request.code,
                                                .environment = to_environment(request.env),
                                                .in_session = !request.session.empty(),
                                                .has_input = has_input,
                                                .output_limit = output_limit}),
      .input = request.input,
      .takes_input = has_input,
      .streaming = progress.streaming,
      .output_limit = output_limit,
      .timeout = request.timeout.value_or(sandbox.backend.timeout)};
  co_await exchange(sandbox, job, progress, result);
}

Task<> run_fresh(const Context& context, const Request& request, Progress& progress,
                 Result& result) {
  const Needs needs{context.config.language(request.language), request.limits, {}};
  Attempts attempts(context, context.config.route(request.backend, needs.language, request.labels),
                    progress, result);
  for (;;) {
    SandboxPtr sandbox = co_await attempts.next_sandbox(needs);
    Backend& backend = attempts.backend();
    try {
      co_await run_in(*sandbox, request, needs.language, progress, result);
    } catch (const Error& error) {
      if (error.name() != kUnavailable) throw;
      attempts.note_failure(error);
      continue;
    }
    if (sandbox->link().is_open()) {
      backend.retire(std::move(sandbox));
    } else {
      // No guest has vouched that the code is dead, so that is made sure of before the result.
      co_await sandbox->destroy(std::string());
    }

    // Only the host's own knowledge allows a second run: a guest could lie about not starting.
    const bool may_repeat =
        result.status == Status::lost && request.idempotent && !progress.input_was_taken;
    if (!may_repeat || !result.error ||
        !attempts.note_failure(Error(kUnavailable, result.error->message, Status::unavailable))) {
      co_return;
    }
    attempts.note_code_may_have_run();
    result = {.id = result.id, .attempts = result.attempts};
  }
}

}  // namespace sandhost::detail
