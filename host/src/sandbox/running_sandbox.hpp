// A sandbox as the event loop sees it: the plugin's handle together with the link to its guest.
#pragma once

#include <list>
#include <memory>
#include <string>

#include "admission/cpu_queue.hpp"
#include "admission/fair_semaphore.hpp"
#include "link/guest_link.hpp"
#include "plugin/async_plugin.hpp"
#include "proxy/proxy.hpp"
#include "sandbox/stream_resumer.hpp"

namespace sandhost::detail {

// Owns one sandbox. Use it only on the loop. Dropping it closes the link at once and destroys the
// sandbox in the background. It keeps its plugin and its config alive until then.
class RunningSandbox {
 public:
  // `cleanup` is held until the sandbox is gone.
  RunningSandbox(std::shared_ptr<AsyncPlugin> plugin, StartedSandbox started,
                 const protocol::Setup& setup, GuestLink::Direction direction,
                 const ResolvedLimits& made_with, WaitGroup::Member cleanup);
  RunningSandbox(const RunningSandbox&) = delete;
  RunningSandbox& operator=(const RunningSandbox&) = delete;
  ~RunningSandbox();

  GuestLink& link() { return *link_; }
  const Config& config() const { return *plugin_->config; }
  AuditLog& audit() const { return plugin_->runtime.audit; }
  // Has `proxy` serve the sandbox's connections until the link closes.
  void use_proxy(std::shared_ptr<Proxy> proxy);
  // Replaces the membership that is held until the sandbox is gone.
  void set_cleanup(WaitGroup::Member cleanup) { cleanup_ = std::move(cleanup); }

  // Closes the link, giving `why` as the reason, and ends once the sandbox is gone. Call it at most
  // once. Throws PluginTimeout.
  Task<> destroy(std::string why);

  // Records kills that the guest has reported, so that they are not reported again.
  void note_memory_kills(uint32_t kills) { kills_seen_ = std::max(kills, kills_seen_); }
  // Asks the plugin whether the memory limit has killed a process that has not been reported yet.
  Task<bool> ran_out_of_memory();

  const BackendConfig& backend;
  const std::string isolation;
  const bool is_forked;
  const StartStamp stamp;
  // A lease replaces the limits that the sandbox itself does not depend on, such as the timeout.
  ResolvedLimits limits;
  // The proxy's state, which is null unless the policy has network rules.
  std::shared_ptr<SandboxEgress> egress;
  // Warnings for every result, which say what part of the policy or the limits does not hold here.
  Strings warnings;
  // The sandbox's part of its backend's memory budget. A pooled sandbox has none.
  FairSemaphore::Permit memory_permit;
  // The queue for the host machine's CPUs. It is null if the sandbox runs elsewhere.
  CpuQueue* cpus = nullptr;
  // Whether the backend keeps code from writing to the guest's stream.
  bool is_guest_hidden = false;
  // If its session has let the sandbox go on purpose, this is the error for the jobs that it had.
  std::optional<Error> dismissal;
  // The jobs for a request's first files, if they were sent with the pool's ping.
  std::list<Channel> early_writes;

 private:
  GuestLink::Resumer resumer_callbacks();
  void destroy_in_background();

  std::shared_ptr<AsyncPlugin> plugin_;
  // The handle is null once destruction has begun.
  std::shared_ptr<SandboxHandle> handle_;
  WaitGroup::Member cleanup_;
  bool can_inspect_;
  uint32_t kills_seen_ = 0;
  // The link is shared because the proxy's connections hold it a moment longer.
  std::shared_ptr<GuestLink> link_;
  // The resumer is null unless the plugin can resume a stream and the link is open.
  std::shared_ptr<StreamResumer> resumer_;
};

using SandboxPtr = std::unique_ptr<RunningSandbox>;

}  // namespace sandhost::detail
