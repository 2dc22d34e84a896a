// The usual transport, for backends whose guests can hear the host.
#pragma once

#include "sandbox/sandbox_pool.hpp"
#include "transport/transport.hpp"

namespace sandhost::detail {

// Takes a sandbox from the pool or makes one, and then sends each job over its stream.
class LiveTransport final : public Transport {
 public:
  // The factory and the pool must outlive the transport.
  LiveTransport(SandboxFactory& factory, SandboxPool& pool) : factory_(factory), pool_(pool) {}

  Task<SandboxPtr> acquire(const SandboxNeeds& needs, const ResolvedLimits& limits,
                           OperationState& operation) override;
  Task<> run(RunningSandbox& sandbox, const SandboxNeeds& needs, OperationState& operation,
             Result& result, RepeatFilter* repeat_filter) override;

 private:
  Task<SandboxPtr> acquire_plain(const SandboxNeeds& needs, const ResolvedLimits& limits,
                                 OperationState& operation);

  SandboxFactory& factory_;
  SandboxPool& pool_;
};

}  // namespace sandhost::detail
