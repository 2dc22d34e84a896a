// Runs a worker in a child process, and ends all that the worker has started.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <csignal>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "kit/worker.hpp"
#include "posix/fd.hpp"

namespace sandhost::testing {

// Receives SIGCHLD, and the signals that ask this process to stop, on an fd while it lives.
class SignalQueue {
 public:
  SignalQueue();
  SignalQueue(const SignalQueue&) = delete;
  SignalQueue& operator=(const SignalQueue&) = delete;
  ~SignalQueue() { unblock(); }

  const Fd& fd() const { return queue_; }
  // Empties the queue. Returns the last signal in it other than SIGCHLD, or zero.
  int take_stop_signal() const;
  // Restores the signal mask that the process had before.
  void unblock() const;

 private:
  sigset_t earlier_mask_{};
  Fd queue_;
};

// Says why a worker has nothing more to report.
struct Ending {
  enum class Cause : uint8_t {
    exited,       // The number is the exit status.
    killed,       // The number is the signal that killed the worker.
    timed_out,    // The worker is still running.
    interrupted,  // The number is the signal that this process received.
  };

  Cause cause = Cause::exited;
  int number = 0;
};

// Owns a forked copy of this process, which must have one thread and be a subreaper. Whatever the
// child prints is copied to standard error.
class WorkerProcess {
 public:
  // The child calls `work` and then exits as a program does, which runs the plugin's exit handlers.
  WorkerProcess(const std::function<void(const ProgressSink&)>& work, const SignalQueue& signals);
  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;
  // Kills and reaps the child and every process that descends from it, even one that it orphaned.
  ~WorkerProcess();

  // Waits for the child's next report. An ending comes only after all that the child has sent.
  std::variant<Progress, Ending> next(std::chrono::steady_clock::time_point deadline);
  // Returns the end of what the child has printed since the last call.
  std::string take_output();

 private:
  std::optional<Progress> take_progress();
  void read_pipes();

  const SignalQueue* signals_;
  // A shell's `>(command)` is a child that this process has from its start, and must spare.
  std::vector<pid_t> other_children_;
  pid_t pid_ = 0;
  std::optional<Ending> ending_;
  Fd progress_pipe_;
  Fd output_pipe_;
  std::string progress_;
  std::string output_;
};

}  // namespace sandhost::testing
