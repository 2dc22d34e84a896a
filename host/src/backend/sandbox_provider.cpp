#include "backend/sandbox_provider.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <exception>
#include <optional>

#include "admission/queueing.hpp"
#include "base/error_text.hpp"
#include "transport/live_transport.hpp"
#include "transport/replay_transport.hpp"

namespace sandhost::detail {

SandboxProvider::SandboxProvider(Runtime& runtime, std::shared_ptr<const Config> config,
                                 const BackendConfig& backend, SharedResources& resources,
                                 bool warm)
    : config_(*config),
      backend_(backend),
      resources_(resources),
      breaker_(runtime.loop, runtime.log, backend.name, config->pause.after,
               config->pause.duration),
      factory_(std::make_shared<SandboxFactory>(
          std::make_shared<AsyncPlugin>(runtime, std::move(config), backend))),
      pools_(factory_, breaker_) {
  if (!warm) pools_.stop();
}

Task<SandboxPtr> SandboxProvider::lease(const SandboxNeeds& needs, const ResolvedLimits& limits,
                                        OperationState& operation) {
  try {
    if (!transport_) {
      co_await factory_->prepare(operation);
      choose_transport();
    }
    FairSemaphore::Permit memory;
    if (factory_->traits().memory_budget != 0 && needs.replaces_one_on != backend_.name)
      memory = co_await reserve_memory(limits, operation);
    std::optional<CpuQueue::Start> start;
    if (factory_->traits().uses_host_cpus) start.emplace(resources_.cpus);
    SandboxPtr sandbox = co_await transport_->acquire(needs, limits, operation);
    sandbox->memory_permit = std::move(memory);
    sandbox->limits = limits;
    sandbox->is_guest_hidden = factory_->traits().hides_guest;
    if (factory_->traits().uses_host_cpus) sandbox->cpus = &resources_.cpus;
    co_return std::move(sandbox);
  } catch (const Error&) {
    throw;
  } catch (const std::exception& error) {
    // The host is short of fds, threads or memory, which may pass.
    throw Error(ErrorCode::unavailable, error.what());
  }
}

void SandboxProvider::choose_transport() {
  const BackendTraits& traits = factory_->traits();
  if (!traits.enforcement.refusal.empty()) {
    throw Error(ErrorCode::refused, traits.enforcement.refusal);
  }
  // Another lease may have chosen while this one was waiting for the probe.
  if (transport_) return;
  if (traits.max_script_bytes != 0) {
    transport_ = std::make_unique<ReplayTransport>(*factory_);
  } else {
    transport_ = std::make_unique<LiveTransport>(*factory_, pools_);
  }
}

// Pooled sandboxes reserve nothing until they are leased. They are idle and small, and their
// reservations could starve a request that the pool cannot serve.
Task<FairSemaphore::Permit> SandboxProvider::reserve_memory(const ResolvedLimits& limits,
                                                            OperationState& operation) {
  const uint64_t total = factory_->traits().memory_budget;
  const uint64_t wanted = limits.memory + factory_->traits().memory_overhead;
  if (wanted > total && (backend_.memory_budget || (limits.required & SANDHOST_LIMIT_MEMORY))) {
    throw Error(ErrorCode::refused,
                fmt::format("one sandbox may take {}, which is more than its whole "
                            "memory_budget of {}; lower limits.memory, or raise that",
                            describe_size(wanted), describe_size(total)));
  }
  if (!memory_) {
    memory_ = &resources_.memory.try_emplace(backend_.name, 0, 0, "the backend's memory_budget")
                   .first->second;
    memory_->resize(total, config_.queue.size);
  }
  return acquire_permit(*memory_, operation, config_.queue.timeout, std::min(wanted, total));
}

}  // namespace sandhost::detail
