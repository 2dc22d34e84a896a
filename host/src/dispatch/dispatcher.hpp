// The root of a host's state on the event loop.
#pragma once

#include <functional>
#include <list>
#include <memory>
#include <unordered_set>

#include "dispatch/action_context.hpp"

namespace sandhost::detail {

// Owns the backends, the sessions and the admission limits, and runs each action from its start to
// its result. Apart from the constructor, use it only on the loop.
class Dispatcher {
 public:
  // A task that works on a backend for the host's owner, such as collecting its garbage.
  using Maintenance = std::function<Task<>(SandboxProvider&, CancelScope&)>;

  // Without `warm`, no backend has a pool.
  Dispatcher(Runtime& runtime, std::shared_ptr<const Config> config, bool warm);

  // Carries out `action`, and finishes `operation` with its result whatever happens.
  Task<> perform(Action action, std::shared_ptr<OperationState> operation,
                 Clock::time_point asked_at);
  // Runs `work` on the backend called `name`, in a scope that shut_down cancels. Throws whatever
  // `work` throws, or Error if there is no such backend.
  Task<> maintain(std::string name, Maintenance work);

  // Starts to fill the default backend's pool. Other pools fill when they are first used.
  void fill_default_pool();
  // Switches later actions to `config`. The old backends close once nothing uses them.
  void reload(std::shared_ptr<const Config> config);
  // Host documents these four methods.
  void update_client(const std::shared_ptr<const Client>& client);
  void remove_client(const std::string& name);
  void stop_waking() { sessions_.wakes_durable = false; }
  Load load() const;
  // Any thread may call this method.
  const Admission& admission() const { return admission_; }

  // Cancels every action and closes every session. Destroy the dispatcher once the runtime has no
  // tasks left. That closes the plugins, in further tasks.
  void shut_down();

 private:
  Runtime& runtime_;
  bool warm_;
  SharedResources resources_;
  BackendSetPtr backends_;
  Admission admission_;
  SessionTable sessions_;
  std::unordered_set<const RunningAction*> under_way_;
  std::list<BackgroundScope> maintenance_;
};

}  // namespace sandhost::detail
