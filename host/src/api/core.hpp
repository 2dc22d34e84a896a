#pragma once

#include <shared_mutex>

#include "dispatch/dispatcher.hpp"

namespace sandhost::detail {

// A host: the bridge between callers' threads and the loop.
class Core {
 public:
  explicit Core(const HostOptions& options);
  Core(const Core&) = delete;
  Core& operator=(const Core&) = delete;
  ~Core() { close(); }

  // The deleter leaves a core alone in a fork, where its threads do not exist.
  static std::shared_ptr<Core> make(const HostOptions& options);

  Operation start(Action action, Streaming streaming);
  BackendReport diagnose(const std::string& backend, bool with_trial);
  Sweep collect_garbage(const std::string& backend, bool dry_run);
  void close();
  const Config& config() const { return config_; }

 private:
  bool is_in_a_fork() const { return ::getpid() != process_; }
  // Runs `work` on the loop, and waits for it.
  void call(const Callback& work);
  // Runs `work` off the loop, on a thread without signals, and waits for it.
  void with_engine(const BackendConfig& backend,
                   const std::function<void(Engine&, Patience)>& work);
  std::string trial_run_problem(const BackendConfig& backend);

  const pid_t process_ = ::getpid();
  const Config config_;
  std::optional<Runtime> runtime_;
  std::optional<Dispatcher> dispatcher_;
  // Shared to use the two above, and exclusive to say that they are going.
  std::shared_mutex use_;
  bool is_closed_ = false;
  std::once_flag closing_;
};

}  // namespace sandhost::detail
