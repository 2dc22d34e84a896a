// The usual transport, for backends whose guests can hear the host.
#pragma once

#include "sandbox/pool_set.hpp"
#include "transport/transport.hpp"

namespace sandhost::detail {

// Takes a sandbox from a pool or makes one, and then sends each job over its stream.
class LiveTransport final : public Transport {
 public:
  // The factory and the pools must outlive the transport.
  LiveTransport(SandboxFactory& factory, PoolSet& pools) : factory_(factory), pools_(pools) {}

  Task<SandboxPtr> acquire(const SandboxNeeds& needs, const ResolvedLimits& limits,
                           OperationState& operation) override;
  Task<> run(RunningSandbox& sandbox, const SandboxNeeds& needs, OperationState& operation,
             Result& result, RepeatFilter* repeat_filter) override;

 private:
  SandboxKind ideal_kind(const std::string& language_name, const ResolvedLimits& limits,
                         const Request* script) const;
  Task<SandboxPtr> acquire_plain(const SandboxNeeds& needs, const ResolvedLimits& limits,
                                 OperationState& operation);

  SandboxFactory& factory_;
  PoolSet& pools_;
};

}  // namespace sandhost::detail
