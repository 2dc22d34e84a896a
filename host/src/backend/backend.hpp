#pragma once

#include <deque>
#include <set>

#include "backend/sandbox.hpp"
#include "runtime/operation_state.hpp"
#include "runtime/runtime.hpp"

namespace sandhost::detail {

// What a request needs of its sandbox.
struct Needs {
  std::string language;
  Limits limits;
  // For the whole sandbox, as a session's are.
  Dictionary env;
  // Writes the whole request, for a backend that takes nothing else. Unset for a session.
  std::function<Task<Script>(const BackendConfig&, const Traits&)> script;
  bool is_idempotent = false;
};

// Supplies one backend's sandboxes, from its pool where that gives the same result.
class Backend {
 public:
  Backend(Runtime& runtime, const Config& config, const BackendConfig& own, bool warm);

  // A sandbox whose guest has just answered, and in which nothing has run. Throws Error.
  Task<SandboxPtr> lease(const ResolvedLimits& budget, const Needs& needs,
                         OperationState& progress);
  // Destroys a used sandbox, a moment after its result has gone out.
  void retire(SandboxPtr sandbox);
  void fill_pool();
  PoolLevel pool_level() const { return {own_.name, ready_.size(), warm_ ? own_.pool : 0}; }
  // Empties the pool for good.
  void stop_warming();
  // Also ends what is being made.
  void shut_down();
  // Whether none of its sandboxes is left, or on its way in or out.
  bool is_idle();

  // A backend that keeps failing is left alone for a while.
  void note_success() { failures_ = 0; }
  void note_failure(const std::string& why);
  // Throws Error while that lasts.
  void check_not_paused() const;

  Engine& engine() { return engine_; }
  // Amends the plugin's claims by what the newest sandbox's guest found from inside.
  void correct(BackendReport& report) const;

 private:
  // A sandbox on its way. Whoever wanted it may stop waiting, but the work runs to its end.
  struct Making {
    explicit Making(Loop& loop) : waker(loop) {}
    void interrupt() {
      interrupted.set(true);
      waker.wake();
    }
    Waker waker;
    PollableFlag interrupted;
    ResolvedLimits budget;
    Dictionary env;
    // It is over once the backend's traits are known, and gives no sandbox.
    bool only_probes = false;
    // It is over once the backend's revision is known, and gives no sandbox.
    bool only_checks = false;
    // The revision that the sandbox was made in.
    uint64_t revision = 0;
    bool is_warm = false;
    bool can_be_forked = false;
    std::optional<Script> script;
    Clock::time_point deadline;
    std::function<void(SandboxPtr, const std::exception_ptr&)> deliver;
  };

  struct Pooled {
    SandboxPtr sandbox;
    // Zero if the backend does not notice changes.
    uint64_t revision;
  };

  std::shared_ptr<Making> begin_making(const ResolvedLimits& budget, const Dictionary& env,
                                       bool is_warm);
  Task<Gate::Pass> take_memory_share(const ResolvedLimits& budget, OperationState& progress);
  Task<SandboxPtr> supply(const ResolvedLimits& budget, const Needs& needs,
                          OperationState& progress);
  Task<SandboxPtr> make_for(std::shared_ptr<Making> making, OperationState& progress);
  Task<SandboxPtr> lease_replay(const ResolvedLimits& budget, const Needs& needs,
                                OperationState& progress);
  Task<> make_and_deliver(std::shared_ptr<Making> making);
  Task<SandboxPtr> make(Making& making);
  Task<SandboxPtr> start_sandbox(Making& making);
  Task<> watch_loaded_files(std::string files, Vintage vintage);
  Task<> learn_revision(OperationState& progress);
  void note_revision(uint64_t revision);
  Task<> learn_traits(Patience patience);
  Task<> confine(Making& making, Sandbox& sandbox);
  Task<> await_guest(Making& making, GuestLink& link, const Channel* job);
  Task<SandboxPtr> take_from_pool(OperationState& progress);
  void add_to_pool(Pooled made, const std::exception_ptr& failure);
  void do_chores_within(Clock::duration delay);
  Error too_slow(const Making& making) const;

  Runtime& runtime_;
  const Config& config_;
  const BackendConfig& own_;
  const ResolvedLimits usual_budget_;
  bool warm_;
  std::optional<Traits> traits_;
  Dictionary found_limits_;
  Gate* memory_ = nullptr;
  std::unique_ptr<Proxy> proxy_;
  Engine engine_;
  // After the engine, so that it finishes destroying sandboxes before the engine closes.
  Workers workers_;

  std::shared_ptr<void> tether_ = std::make_shared<char>();
  std::set<Making*> makings_;
  std::deque<Pooled> ready_;
  // The newest revision that the plugin has reported.
  uint64_t revision_ = 0;
  // The last list of loaded files that the plugin was told to watch, and for which revision.
  std::string watched_files_;
  uint64_t watched_revision_ = 0;
  size_t filling_ = 0;
  bool wants_pool_ = false;
  // A request has lately found the pool empty.
  Clock::time_point in_demand_until_;
  // What the pool's newest sandbox took to make.
  Clock::duration refill_time_{};
  std::vector<SandboxPtr> retired_;
  Timer chores_;
  Clock::time_point chores_due_;

  unsigned failures_ = 0;
  std::string last_failure_;
  Clock::time_point paused_until_;
};

}  // namespace sandhost::detail
