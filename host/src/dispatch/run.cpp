#include "dispatch/run.hpp"

#include "dispatch/request_jobs.hpp"
#include "dispatch/script.hpp"

namespace sandhost::detail {
namespace {

Task<> send_file(Sandbox& sandbox, const File& file, OperationState& progress) {
  const Job job = job_for(file, sandbox.backend);
  Result sent;
  co_await exchange(sandbox, job, progress, sent);
  progress.check_cancelled();
  if (!sent.error) co_return;
  const std::string why =
      "cannot write the input file " + quote(file.path) + ": " + sent.error->message;
  if (sent.status == Status::lost || sent.status == Status::timeout) {
    // A replay goes on without the host.
    if (sandbox.link().is_replay()) co_return sandbox.link().close(why);
    throw Error(kUnavailable, why, Status::unavailable);
  }
  throw Error(sent.error->name, why, Status::rejected);
}

// A replay's code finds its input empty if none had come by the time that its script was written.
void report_missed_input(OperationState& progress, Result& result) {
  const std::optional<std::string> late = progress.take_input();
  if (!late) return;
  if (late->empty()) {
    result.warnings.emplace_back(
        "standard input was still open, but the code saw it as empty: this backend has no live "
        "input");
    return;
  }
  std::string why =
      "standard input came after the code had started, and this backend has no live input; "
      "have the input ready first, as in a file, or use another mode or backend";
  if (!result.ok()) {
    result.warnings.push_back(std::move(why));
    return;
  }
  result.status = Status::error;
  result.error = {"InputTooLate", std::move(why)};
}

}  // namespace

Task<> run_in(Sandbox& sandbox, const Request& request, const std::string& language,
              OperationState& progress, Result& result, RepeatFilter* repeat_filter) {
  ResolvedLimits budget = sandbox.budget;
  if (request.limits.output)
    budget.output = ResolvedLimits::resolve(sandbox.backend, request.limits).output;
  for (const File& file : request.files) co_await send_file(sandbox, file, progress);
  if (!sandbox.link().is_open() && !sandbox.link().is_replay()) {
    throw Error(kUnavailable, "the sandbox was lost: " + sandbox.link().why_closed(),
                Status::unavailable);
  }
  Streaming streaming = progress.streaming;
  streaming.input &= !sandbox.link().is_replay();
  streaming.output_only &= !sandbox.link().is_replay();
  Job job = job_for(request, language, sandbox.backend, budget, streaming);
  job.repeat_filter = repeat_filter;
  co_await exchange(sandbox, job, progress, result);
  if (sandbox.link().is_replay()) report_missed_input(progress, result);
}

Task<> run_fresh(Context& context, Request& request, OperationState& progress, Result& result) {
  Needs needs{.language = context.config.language(request.language),
              .limits = request.limits,
              .is_idempotent = request.idempotent};
  Attempts attempts(
      context,
      context.config.route(request.backend, needs.language, request.labels, progress.client.get()),
      progress, result);
  needs.script = [&](const BackendConfig& backend, const Traits& traits) {
    return write_script(request, needs.language, backend, attempts.budget(request.limits), traits,
                        context.config, progress);
  };
  // Output that is not kept cannot be compared with a second attempt's.
  const bool is_repeatable = request.idempotent && !progress.streaming.output_only;
  RepeatFilter repeat_filter(progress);
  for (;;) {
    SandboxPtr sandbox = co_await attempts.next_sandbox(needs);
    Backend& backend = attempts.backend();
    try {
      repeat_filter.begin_attempt();
      co_await run_in(*sandbox, request, needs.language, progress, result,
                      is_repeatable ? &repeat_filter : nullptr);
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
        result.status == Status::lost && is_repeatable && !progress.input_was_taken;
    if (!may_repeat || !result.error ||
        !attempts.note_failure(Error(kUnavailable, result.error->message, Status::unavailable))) {
      break;
    }
    attempts.note_code_may_have_run();
    result = {.id = result.id, .denials = std::move(result.denials), .attempts = result.attempts};
  }
  if (!attempts.code_may_have_run()) co_return;
  repeat_filter.finish();
  result.warnings.emplace_back(
      "a sandbox was lost, so the code ran again; this is the last attempt's result");
}

}  // namespace sandhost::detail
