// The implementation of Host: the bridge from callers' threads to the event loop.
#pragma once

#include <unistd.h>

#include <memory>
#include <mutex>
#include <optional>
#include <shared_mutex>

#include "dispatch/dispatcher.hpp"

namespace sandhost::detail {

// Loads a config, and checks the options of every backend that it lists. Throws Error.
Config load_checked_config(const HostOptions& options);

// Returns an Operation that has already ended with `result`.
Operation finished_operation(Result result);

// Owns the runtime and the dispatcher. A Host and its Sessions share it. Any thread but the loop
// may call any method, and Host documents those that it has in common with this class.
class HostImpl {
 public:
  // Throws Error for a bad config. In a fork of the process, whose threads do not exist there, the
  // returned pointer's deleter does nothing.
  static std::shared_ptr<HostImpl> make(const HostOptions& options);

  HostImpl(const HostImpl&) = delete;
  HostImpl& operator=(const HostImpl&) = delete;
  ~HostImpl() { close(); }

  Operation start(Action action, Streaming streaming,
                  std::shared_ptr<const Client> client = nullptr);
  // With `with_trial`, the backend must also run some code to count as usable.
  BackendReport diagnose(const std::string& backend, bool with_trial);
  Sweep collect_garbage(const std::string& backend, bool dry_run);
  Sweep sweep_session_store(bool dry_run) const;
  Load load();
  void reload();
  void update_client(const std::shared_ptr<const Client>& client);
  void remove_client(const std::string& name);
  void stop_waking();
  void close();
  // Returns the newest config, which stays valid through later reloads.
  std::shared_ptr<const Config> config() const;

 private:
  explicit HostImpl(const HostOptions& options);

  bool is_in_a_fork() const { return ::getpid() != process_; }
  // Throws Error if a delegate does this host's work, and there is thus no config or runtime.
  void require_no_delegate() const;
  // Keeps `close` from starting while the lock is held. Throws Error if the host is closed.
  std::shared_lock<std::shared_mutex> hold_open();
  // Runs `work` on the loop and waits for it. Throws Error if the host is closed.
  void run_on_loop(const Callback& work);
  // Queues `work` on the loop, ahead of every later action. Throws Error if the host is closed.
  void post_to_loop(Callback work);
  // Waits for Dispatcher::maintain. `close` cancels the work and does not wait behind it.
  void maintain(const std::string& backend, const Dispatcher::Maintenance& work);
  std::string trial_run_problem(const BackendConfig& backend, const Config& config);

  const pid_t process_ = ::getpid();
  const HostOptions options_;
  mutable std::mutex config_mutex_;
  std::shared_ptr<const Config> config_;
  std::optional<Runtime> runtime_;
  std::optional<Dispatcher> dispatcher_;
  // Callers share this mutex to use the runtime and the dispatcher. `close` takes it to set the
  // flag.
  std::shared_mutex use_;
  bool is_closed_ = false;
  std::once_flag closing_;
};

}  // namespace sandhost::detail
