// Calls a plugin from the event loop, by way of the blocking pool.
#pragma once

#include <array>
#include <memory>
#include <type_traits>

#include "plugin/plugin_instance.hpp"
#include "runtime/cancel_scope.hpp"
#include "runtime/runtime.hpp"

namespace sandhost::detail {

// Thrown when a plugin has not returned from a call by its deadline. The message names the plugin.
class PluginTimeout : public Error {
 public:
  explicit PluginTimeout(const std::string& message) : Error(ErrorCode::unavailable, message) {}
};

// The loop's handle on one backend's PluginInstance. Make it with make_shared, and use it only on
// the loop. Destroying it closes the plugin in the background.
//
// Each backend has lanes of its own, so that closing a sandbox never waits behind starting
// one, and a backend that hangs delays no other.
//
// A caller that is cancelled or runs out of time goes on at once, and its call is abandoned: the
// plugin's cancel fd fires, and a sandbox that the call still makes is destroyed. A background task
// gives the call a while to clean up, and Host::close waits for that task but not for the call.
class AsyncPlugin : public std::enable_shared_from_this<AsyncPlugin> {
 public:
  enum class Lane : uint8_t {
    start,   // Calls that make sandboxes.
    resume,  // Calls for new streams, which must come within the lease.
    io,      // Probes, garbage collection and checks for changed files.
  };
  // A plugin that runs out of time gets this much longer to say what it was waiting for.
  static constexpr Duration kReplyGrace = 1s;

  // `backend` must be part of what `config` keeps alive.
  AsyncPlugin(Runtime& runtime, std::shared_ptr<const Config> config, const BackendConfig& backend);
  AsyncPlugin(const AsyncPlugin&) = delete;
  AsyncPlugin& operator=(const AsyncPlugin&) = delete;
  ~AsyncPlugin();

  // Runs `function(PluginInstance&, CallDeadline)` off the loop, and returns its result or throws
  // its exception. The function must own everything that it captures. Throws PluginTimeout once
  // `reply_grace` has passed after `deadline`, and Error if `scope` is cancelled.
  template <class Function,
            class T = std::invoke_result_t<Function&, PluginInstance&, CallDeadline>>
  Task<T> call(Lane lane, CancelScope& scope, Clock::time_point deadline, Function function,
               Duration reply_grace = kReplyGrace) {
    scope.check_cancelled();
    BlockingCall<T> pending = submit(lane, deadline, std::move(function));
    co_await wait_or_abandon(pending, scope, deadline + reply_grace);
    co_return pending.take();
  }

  // Returns the deadline of a call that begins now.
  Clock::time_point new_deadline() const { return runtime.loop.now() + backend.start_timeout; }
  // Returns the plugin's revision if it can tell without blocking, and otherwise zero.
  uint64_t quick_revision() const { return instance_->quick_revision(); }

  // Ends once the sandbox is gone. Throws PluginTimeout if that takes longer than start_timeout.
  Task<> destroy(std::shared_ptr<SandboxHandle> sandbox);
  // Ends the template in `slot`, in the background.
  void close_template(std::shared_ptr<TemplateSlot> slot);
  // Returns how many of the sandbox's processes the memory limit has killed, or zero if the plugin
  // does not say in time.
  Task<uint32_t> out_of_memory_kills(std::shared_ptr<SandboxHandle> sandbox);

  Runtime& runtime;
  const std::shared_ptr<const Config> config;
  const BackendConfig& backend;

 private:
  // A lane whose calls cannot be cancelled, and the count by which their callers see its progress.
  struct TeardownLane {
    BlockingLane lane;
    uint64_t finished_calls = 0;
  };

  static int cancel_fd_of(CancelToken& token);
  template <class Function>
  auto submit(Lane lane, Clock::time_point deadline, Function function) {
    return runtime.blocking.start(
        lanes_.at(static_cast<size_t>(lane)),
        [instance = instance_, deadline, body = std::move(function)](CancelToken& token) mutable {
          return body(*instance, CallDeadline{deadline, cancel_fd_of(token)});
        });
  }
  Task<> wait_or_abandon(BlockingHandle& pending, CancelScope& scope, Clock::time_point deadline);
  Task<bool> wait_for_teardown(TeardownLane& lane, BlockingHandle& pending);
  void allow_cleanup(BlockingHandle pending, WaitGroup::Member member);

  std::shared_ptr<PluginInstance> instance_;
  // There is one of these for each Lane.
  const std::array<BlockingLane, 3> lanes_;
  TeardownLane destroy_lane_;
  // A failed run's result waits for `inspect`, which must not queue behind slow teardowns.
  TeardownLane inspect_lane_;
};

}  // namespace sandhost::detail
