#pragma once

#include "runtime/audit.hpp"
#include "runtime/buffer_budget.hpp"
#include "runtime/gate.hpp"
#include "runtime/task.hpp"

namespace sandhost::detail {

// What every part of one host shares.
class Runtime {
 public:
  Runtime(std::function<void(LogLevel, std::string_view)> sink, LogLevel least,
          const std::string& audit_file, uint64_t buffer_bytes)
      : log(std::move(sink), least),
        audit(audit_file, log),
        buffers(std::make_shared<BufferBudget>(buffer_bytes)) {}

  // Runs a task in the background. Call these on the loop.
  void spawn(Task<> task) { run_to_end(std::move(task)); }
  void when_no_tasks_remain(Callback callback) {
    on_idle_ = std::move(callback);
    if (tasks_ == 0) std::exchange(on_idle_, {})();
  }

  Log log;
  Audit audit;
  const std::shared_ptr<BufferBudget> buffers;
  // Each backend's, by its name, so that sandboxes from before a reload still count.
  std::map<std::string, Gate> memory_budgets;
  Loop loop;

 private:
  struct Detached {
    struct promise_type {  // NOLINT(readability-identifier-naming)
      Detached get_return_object() { return {}; }
      std::suspend_never initial_suspend() { return {}; }
      std::suspend_never final_suspend() noexcept { return {}; }
      void return_void() {}
      void unhandled_exception() {}
    };
  };

  Detached run_to_end(Task<> task) {
    ++tasks_;
    try {
      Task<> owned = std::move(task);
      co_await owned;
    } catch (const std::exception& error) {
      log(LogLevel::error, "a background task failed: {}", error.what());
    }
    if (--tasks_ == 0 && on_idle_) std::exchange(on_idle_, {})();
  }

  size_t tasks_ = 0;
  Callback on_idle_;
};

}  // namespace sandhost::detail
