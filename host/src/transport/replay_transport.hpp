// The transport for backends with SANDHOST_EXTENSION_REPLAY, whose guests cannot hear the host.
#pragma once

#include "sandbox/sandbox_factory.hpp"
#include "transport/transport.hpp"

namespace sandhost::detail {

// Writes every frame that the host would send for a request into a script, which the guest replays.
// The host then opens the same jobs in the same order on a link that only receives, so the output
// is collected by the same code as any other. It has no pool, no sessions and no live input.
class ReplayTransport final : public Transport {
 public:
  // The factory must outlive the transport.
  explicit ReplayTransport(SandboxFactory& factory) : factory_(factory) {}

  Task<SandboxPtr> acquire(const SandboxNeeds& needs, const ResolvedLimits& limits,
                           OperationState& operation) override;
  Task<> run(RunningSandbox& sandbox, const SandboxNeeds& needs, OperationState& operation,
             Result& result, RepeatFilter* repeat_filter) override;

 private:
  uint64_t max_script_bytes() const;
  ReplayScript write_script(const SandboxNeeds& needs, const ResolvedLimits& limits) const;

  SandboxFactory& factory_;
};

}  // namespace sandhost::detail
