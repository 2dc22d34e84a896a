#include "backend/fresh_run.hpp"

#include "backend/failover.hpp"
#include "job/repeat_filter.hpp"

namespace sandhost::detail {
namespace {

// No guest has confirmed that the code is dead, so the result waits until the sandbox is gone.
Task<> destroy_lost(RunningSandbox& sandbox, Result& result) {
  try {
    co_await sandbox.destroy(std::string());
  } catch (const PluginTimeout& error) {
    result.warnings.emplace_back(error.what());
  }
}

}  // namespace

Task<> run_fresh(BackendSet& backends, Request& request, OperationState& operation,
                 Result& result) {
  const Config& config = backends.config;
  const SandboxNeeds needs{
      .language = config.language(request.language), .limits = request.limits, .request = &request};
  Failover failover(
      backends,
      config.route(request.backend, needs.language, request.labels, operation.client.get()),
      request.image, operation, result);
  // Output that is not kept cannot be compared with a second attempt's.
  const bool is_repeatable = request.idempotent && !operation.streaming.output_only;
  RepeatFilter repeat_filter(operation);
  for (;;) {
    SandboxPtr sandbox = co_await failover.next_sandbox(needs);
    SandboxProvider& provider = failover.provider();
    try {
      repeat_filter.begin_attempt();
      co_await provider.transport().run(*sandbox, needs, operation, result,
                                        is_repeatable ? &repeat_filter : nullptr);
    } catch (const Error& error) {
      if (error.status() != Status::unavailable || !is_transient(error)) throw;
      failover.note_failure(error);
      continue;
    }
    if (sandbox->link().is_open()) {
      provider.pools().usual().retire(std::move(sandbox));
    } else {
      co_await destroy_lost(*sandbox, result);
    }

    // Only a loss that the host saw for itself allows a second run, because a guest could lie about
    // not having started the code.
    const bool may_repeat = result.status == Status::lost && is_repeatable &&
                            !operation.input_was_taken && !operation.has_called_tool;
    if (!may_repeat || !result.error ||
        !failover.note_failure(Error(ErrorCode::unavailable, result.error->message))) {
      break;
    }
    failover.note_code_may_have_run();
    result = {.id = result.id,
              .denials = std::move(result.denials),
              .attempts = result.attempts,
              .trace_id = result.trace_id};
  }
  if (!failover.code_may_have_run()) co_return;
  repeat_filter.finish();
  result.warnings.emplace_back(
      "a sandbox was lost, so the code ran again; this is the last attempt's result");
}

}  // namespace sandhost::detail
