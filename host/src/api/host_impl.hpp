#pragma once

#include <shared_mutex>

#include "dispatch/dispatcher.hpp"

namespace sandhost::detail {

// Loads a config, and checks the options of every backend that it lists. Throws Error.
Config load_checked_config(const HostOptions& options);

// A host: the bridge between callers' threads and the loop.
class HostImpl {
 public:
  explicit HostImpl(const HostOptions& options);
  HostImpl(const HostImpl&) = delete;
  HostImpl& operator=(const HostImpl&) = delete;
  ~HostImpl() { close(); }

  // The deleter leaves a core alone in a fork, where its threads do not exist.
  static std::shared_ptr<HostImpl> make(const HostOptions& options);

  Operation start(Action action, Streaming streaming,
                  std::shared_ptr<const Client> client = nullptr);
  BackendReport diagnose(const std::string& backend, bool with_trial);
  Sweep collect_garbage(const std::string& backend, bool dry_run);
  Load load();
  void reload();
  void update_client(const std::shared_ptr<const Client>& client);
  void remove_client(const std::string& name);
  void close();
  std::shared_ptr<const Config> config() const;

 private:
  bool is_in_a_fork() const { return ::getpid() != process_; }
  // Keeps it from closing. Throws Error if it has.
  std::shared_lock<std::shared_mutex> hold_open();
  // Runs `work` on the loop, and waits for it.
  void call(const Callback& work);
  // Runs `work` off the loop, on a thread without signals, and waits for it.
  void with_engine(const std::string& backend, const std::function<void(Engine&, Patience)>& work);
  std::string trial_run_problem(const BackendConfig& backend);

  const pid_t process_ = ::getpid();
  const HostOptions options_;
  mutable std::mutex config_mutex_;
  std::shared_ptr<const Config> config_;
  std::optional<Runtime> runtime_;
  std::optional<Dispatcher> dispatcher_;
  // Shared to use the two above, and exclusive to say that they are going.
  std::shared_mutex use_;
  bool is_closed_ = false;
  std::once_flag closing_;
};

}  // namespace sandhost::detail
