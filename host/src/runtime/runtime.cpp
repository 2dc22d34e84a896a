#include "runtime/runtime.hpp"

#include <utility>

namespace sandhost::detail {
namespace {

constexpr size_t kIoLaneWidth = 16;

using Outcome = std::promise<std::exception_ptr>;

// The exception is moved to the waiting thread, not shared with it, because ThreadSanitizer cannot
// see the reference count that libstdc++ keeps for a shared one.
Task<> run_and_report(std::function<Task<>()> make_task, std::shared_ptr<Outcome> done) {
  std::exception_ptr failure;
  try {
    co_await make_task();
  } catch (...) {
    failure = std::current_exception();
  }
  done->set_value(std::move(failure));
}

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

std::future<void> Runtime::submit(std::function<Task<>()> make_task) {
  assert_not_on_loop();
  const auto done = std::make_shared<Outcome>();
  std::future<std::exception_ptr> outcome = done->get_future();
  loop.post([this, done, make = std::move(make_task)] { spawn(run_and_report(make, done)); });
  return std::async(std::launch::deferred, [outcome = std::move(outcome)]() mutable {
    if (const std::exception_ptr failure = outcome.get()) std::rethrow_exception(failure);
  });
}

void Runtime::drain(const Callback& work) {
  assert_not_on_loop();
  const auto idle = std::make_shared<std::promise<void>>();
  std::future<void> drained = idle->get_future();
  loop.post([this, &work, idle] {
    work();
    if (tasks_ == 0) return idle->set_value();
    on_idle_ = [idle] { idle->set_value(); };
  });
  drained.wait();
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
