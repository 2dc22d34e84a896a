#include "transport/live_transport.hpp"

#include "job/request_jobs.hpp"

namespace sandhost::detail {

Task<SandboxPtr> LiveTransport::acquire(const SandboxNeeds& needs, const ResolvedLimits& limits,
                                        OperationState& operation) {
  // A host with no pool serves too few sessions to repay a template.
  const bool may_fork_cells = !needs.request && needs.env.empty() && !pool_.is_stopped() &&
                              factory_.is_template_language(needs.language);
  if (!may_fork_cells || !factory_.has_cell_template()) {
    SandboxPtr sandbox = co_await acquire_plain(needs, limits, operation);
    // A new host may have only just learnt that there is an IPython.
    if (!may_fork_cells || !factory_.has_cell_template()) co_return std::move(sandbox);
    pool_.retire(std::move(sandbox));
  }
  co_return co_await factory_.create_for_cells(limits, operation);
}

Task<SandboxPtr> LiveTransport::acquire_plain(const SandboxNeeds& needs,
                                              const ResolvedLimits& limits,
                                              OperationState& operation) {
  if (pool_.serves(limits, needs.env)) {
    SandboxPtr pooled = co_await pool_.take(operation);
    if (pooled) co_return std::move(pooled);
    // The pool is empty, but a fork of its template is still quicker than a cold start.
    if (factory_.is_template_language(needs.language)) {
      co_return co_await factory_.create_warm(limits, operation);
    }
  }
  co_return co_await factory_.create(limits, needs.env, needs.language, operation);
}

Task<> LiveTransport::run(RunningSandbox& sandbox, const SandboxNeeds& needs,
                          OperationState& operation, Result& result, RepeatFilter* repeat_filter) {
  return run_request(sandbox, *needs.request, needs.language, operation, result, repeat_filter);
}

}  // namespace sandhost::detail
