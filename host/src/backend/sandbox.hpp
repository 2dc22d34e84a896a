#pragma once

#include "backend/engine.hpp"
#include "link/guest_link.hpp"
#include "proxy/proxy.hpp"
#include "runtime/gate.hpp"
#include "runtime/workers.hpp"

namespace sandhost::detail {

// A sandbox with its guest. It lives on the loop, and letting go of it destroys it.
class Sandbox {
 public:
  Sandbox(Loop& loop, Workers& workers, Engine::Started started, const protocol::Setup& setup,
          const BackendConfig& config, const ResolvedLimits& limits)
      : backend(config),
        budget(limits),
        isolation(std::move(started.isolation)),
        workers_(workers),
        handle_(std::move(started.handle)),
        can_inspect_(started.can_inspect) {
    try {
      link_ =
          std::make_shared<GuestLink>(loop, std::move(started.stream), setup, started.is_replay);
    } catch (...) {
      destroy_later();
      throw;
    }
  }
  Sandbox(const Sandbox&) = delete;
  Sandbox& operator=(const Sandbox&) = delete;
  ~Sandbox() {
    link_->close({});
    destroy_later();
  }

  GuestLink& link() { return *link_; }

  void use_proxy(Proxy& proxy) { egress = serve_sandbox({tether, &proxy}, link_, backend.name); }

  // Ends once it is gone.
  Task<> destroy(std::string why) {
    link().close(why);
    Callback job = [handle = handle_] { handle->destroy(); };
    co_await workers_.run(std::move(job));
  }

  // Records kills that the guest has reported, so that they are not reported again.
  void note_memory_kills(uint32_t kills) { kills_seen_ = std::max(kills, kills_seen_); }
  // Whether the memory limit has killed anything since this was last asked.
  Task<bool> ran_out_of_memory() {
    if (!can_inspect_) co_return false;
    uint32_t kills = 0;
    Callback job = [&kills, this] { kills = handle_->out_of_memory_kills(); };
    co_await workers_.run(std::move(job));
    co_return kills > std::exchange(kills_seen_, std::max(kills, kills_seen_));
  }

  const BackendConfig& backend;
  // Its user replaces the parts that a pooled sandbox does not depend on, such as the timeout.
  ResolvedLimits budget;
  const std::string isolation;
  // Null unless it has the proxy.
  std::shared_ptr<SandboxEgress> egress;
  // For each result: what of the policy does not hold here.
  Strings warnings;
  // Its part of the backend's memory budget, from when it is leased.
  Gate::Pass memory_share;
  // Tells its Backend that it is still in use.
  std::shared_ptr<void> tether;

 private:
  void destroy_later() {
    workers_.submit([handle = handle_] { handle->destroy(); });
  }

  Workers& workers_;
  std::shared_ptr<Engine::Handle> handle_;
  bool can_inspect_;
  uint32_t kills_seen_ = 0;
  // The proxy's connections hold it for a moment longer.
  std::shared_ptr<GuestLink> link_;
};

using SandboxPtr = std::unique_ptr<Sandbox>;

}  // namespace sandhost::detail
