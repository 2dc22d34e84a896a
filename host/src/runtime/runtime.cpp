#include "runtime/runtime.hpp"

#include <utility>

namespace sandhost::detail {
namespace {

constexpr size_t kIoLaneWidth = 16;

}  // namespace

Runtime::Runtime(Log::Sink sink, LogLevel least, const std::string& audit_path,
                 uint64_t buffer_bytes, Loop::Mode mode)
    : log(std::move(sink), least),
      buffers(std::make_shared<BufferBudget>(buffer_bytes)),
      loop(mode),
      blocking(loop),
      io_lane(kIoLaneWidth),
      audit(loop, blocking, log, AuditFile::open(audit_path), audit_path) {}

// An abandoned plugin may still log, and the embedder's sink may not outlive the host.
Runtime::~Runtime() {
  log.close();
}

void Runtime::spawn(Task<> task) {
  assert_on_loop();
  run_to_end(std::move(task));
}

void Runtime::when_no_tasks_remain(Callback callback) {
  if (tasks_ == 0) return callback();
  on_idle_ = std::move(callback);
}

Runtime::DetachedTask Runtime::run_to_end(Task<> task) {
  ++tasks_;
  try {
    // The task's frame is destroyed before the count drops, since that may spawn more tasks.
    Task<> owned = std::move(task);
    co_await owned;
  } catch (const std::exception& error) {
    log(LogLevel::error, "a background task failed: {}", error.what());
  }
  if (--tasks_ == 0 && on_idle_) std::exchange(on_idle_, {})();
}

}  // namespace sandhost::detail
