// The services that every part of one host shares.
#pragma once

#include <coroutine>
#include <functional>
#include <future>
#include <memory>
#include <string>

#include "runtime/audit_log.hpp"
#include "runtime/blocking_pool.hpp"
#include "runtime/buffer_budget.hpp"
#include "runtime/log.hpp"
#include "runtime/task.hpp"

namespace sandhost::detail {

// Owns the event loop, the blocking pool, the logs and the buffer budget, and keeps count of the
// background tasks. Make and destroy it off the loop, and destroy it only when no task remains.
class Runtime {
 public:
  // An empty `audit_path` means no audit log. Throws Error if that file cannot be opened.
  Runtime(Log::Sink sink, LogLevel least, const std::string& audit_path, uint64_t buffer_bytes,
          Loop::Mode mode = Loop::Mode::threaded);
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;
  ~Runtime();

  // Starts `task` at once and lets it run in the background. An exception from it is logged. Call
  // this on the loop.
  void spawn(Task<> task);
  // Returns whether any spawned task is still running. Call this on the loop.
  bool has_tasks() const { return tasks_ > 0; }

  // Has the loop spawn the task that `make_task` returns. The future gives that task's exception.
  // Call this off the loop.
  std::future<void> submit(std::function<Task<>()> make_task);
  // Runs `work` on the loop, and blocks until no task is running. Call this off the loop.
  void drain(const Callback& work);

  const Log log;
  // Results hold their shares of the budget after the runtime has gone.
  const std::shared_ptr<BufferBudget> buffers;
  Loop loop;
  BlockingPool blocking;
  // The lane for short reads of files. Anything that may stall should have a lane of its own.
  const BlockingLane io_lane;
  AuditLog audit;

 private:
  // A coroutine that starts at once and frees itself when it ends.
  struct DetachedTask {
    struct promise_type {  // NOLINT(readability-identifier-naming)
      DetachedTask get_return_object() { return {}; }
      std::suspend_never initial_suspend() { return {}; }
      std::suspend_never final_suspend() noexcept { return {}; }
      void return_void() {}
      void unhandled_exception() {}
    };
  };
  DetachedTask run_to_end(Task<> task);

  size_t tasks_ = 0;
  Callback on_idle_;
};

}  // namespace sandhost::detail
