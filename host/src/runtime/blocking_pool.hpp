// Threads for work that may block, which must never run on the event loop.
//
// A job may hang for ever, so its caller can always stop waiting for it, and the pool can be
// destroyed while it runs. A job must therefore own everything that it touches: capture by value or
// by shared_ptr, and never by reference.
#pragma once

#include <atomic>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <type_traits>
#include <utility>
#include <variant>

#include "runtime/cancel_scope.hpp"
#include "runtime/pollable_flag.hpp"
#include "runtime/task.hpp"

namespace sandhost::detail {

// Tells a running job that nobody wants its result any more. Thread-safe.
class CancelToken {
 public:
  // Sets the token, and makes its fd readable.
  void cancel();
  bool is_cancelled() const { return is_cancelled_; }
  // Returns an fd that becomes readable on cancellation. The token owns the fd and makes it on
  // first use, so this may throw std::system_error.
  int fd();

 private:
  std::mutex mutex_;
  std::optional<PollableFlag> flag_;
  std::atomic<bool> is_cancelled_ = false;
};

struct LaneQueue;
class PoolScheduler;

// A first-in-first-out queue of jobs, of which at most `width` run at once. Jobs wait only behind
// others of their own lane. A lane may be made on any thread and destroyed before its jobs end, but
// it must be used with only one pool.
class BlockingLane {
 public:
  explicit BlockingLane(size_t width);

 private:
  friend class BlockingPool;
  std::shared_ptr<LaneQueue> queue_;
};

// The part of a job that does not depend on its type. Callers use BlockingCall instead.
class BlockingJob {
 public:
  virtual ~BlockingJob() = default;

 private:
  friend class BlockingPool;
  friend class PoolScheduler;
  friend class BlockingHandle;
  enum class Stage : uint8_t { in_lane, scheduled, finished };

  // Calls the function, unless it has been called already, and then destroys it.
  virtual void run(CancelToken& token) noexcept = 0;
  // Destroys the function and the result.
  virtual void discard() noexcept = 0;

  CancelToken token_;
  // The scheduler's mutex guards these three members.
  std::shared_ptr<LaneQueue> lane_;
  Stage stage_ = Stage::in_lane;
  bool is_result_wanted_ = true;
  // Only the loop uses these two members. The count is of the passes through the pool that have not
  // been reported back. Discarding an unwanted result takes a second pass.
  Waker* waker_ = nullptr;
  unsigned pending_passes_ = 1;
};

// The loop's handle on a job. Destroying the handle cancels the job, unless it was detached.
class BlockingHandle {
 public:
  BlockingHandle(BlockingHandle&&) noexcept = default;
  BlockingHandle& operator=(BlockingHandle&&) = delete;
  ~BlockingHandle();

  // Returns whether the job has ended. After `cancel`, its result has been destroyed by then too.
  bool is_done() const { return job_->pending_passes_ == 0; }
  // Chooses the waker that the job's end wakes. The waker must outlive the handle, or be replaced.
  void set_waker(Waker* waker) { job_->waker_ = waker; }
  // Sleeps until the job is done or `deadline` passes, and returns is_done(). Replaces the waker.
  Task<bool> wait(Loop& loop, Clock::time_point deadline);
  // This overload sleeps on the scope's waker, and also returns if the scope is cancelled.
  Task<bool> wait(Loop& loop, Clock::time_point deadline, CancelScope& scope);
  // Returns whether the job is still waiting behind others of its lane.
  bool is_in_lane() const;
  // Fires the job's cancel token. A job that is still in its lane is destroyed here and never runs.
  // The result of any other is destroyed on a pool thread, because that may block too.
  void cancel();
  // Lets the job run to its end even if the handle is destroyed first.
  void detach() { is_settled_ = true; }

 protected:
  BlockingHandle(std::shared_ptr<PoolScheduler> scheduler, std::shared_ptr<BlockingJob> job)
      : scheduler_(std::move(scheduler)), job_(std::move(job)) {}
  // Records that the result has been taken, so that there is nothing left to cancel.
  BlockingJob& claim() {
    is_settled_ = true;
    return *job_;
  }

 private:
  std::shared_ptr<PoolScheduler> scheduler_;
  std::shared_ptr<BlockingJob> job_;
  bool is_settled_ = false;
};

// A handle on a job that returns a T.
template <class T>
class [[nodiscard]] BlockingCall : public BlockingHandle {
 public:
  // Returns the job's result, or throws its exception. Call it once, after is_done() is true, and
  // never after `cancel`.
  T take() {
    auto& job = static_cast<JobWithResult&>(claim());
    if (job.failure) std::rethrow_exception(job.failure);
    if constexpr (!std::is_void_v<T>) return std::move(*job.value);
  }

 private:
  friend class BlockingPool;
  BlockingCall(std::shared_ptr<PoolScheduler> scheduler, std::shared_ptr<BlockingJob> job)
      : BlockingHandle(std::move(scheduler), std::move(job)) {}

  struct JobWithResult : BlockingJob {
    std::optional<std::conditional_t<std::is_void_v<T>, std::monostate, T>> value;
    std::exception_ptr failure;
  };

  template <class Function>
  struct JobWithFunction final : JobWithResult {
    explicit JobWithFunction(Function given) : function(std::move(given)) {}
    void run(CancelToken& token) noexcept override {
      if (!function) return;
      try {
        if constexpr (std::is_void_v<T>) {
          (*function)(token);
        } else {
          this->value.emplace((*function)(token));
        }
      } catch (...) {
        this->failure = std::current_exception();
      }
      function.reset();
    }
    void discard() noexcept override {
      this->value.reset();
      function.reset();
    }
    std::optional<Function> function;
  };
};

// Runs jobs on threads that start as they are needed and have every signal blocked. No thread ends
// before the pool does, because a plugin's child process may be set to die with its parent thread.
class BlockingPool {
 public:
  explicit BlockingPool(Loop& loop);
  BlockingPool(const BlockingPool&) = delete;
  BlockingPool& operator=(const BlockingPool&) = delete;
  // Joins the idle threads. A thread that is still in a job is abandoned: its cancel token fires,
  // and it exits by itself if the job ever returns.
  ~BlockingPool();

  // Queues `function(CancelToken&)` in `lane`, and wakes `waker` once it has ended. The waker must
  // outlive the returned handle. Call this on the loop. Throws std::system_error if the pool has no
  // thread and cannot start one.
  template <class Function>
  auto start(const BlockingLane& lane, Waker& waker, Function function) {
    auto call = start(lane, std::move(function));
    call.set_waker(&waker);
    return call;
  }

  // This overload is for a caller that waits with BlockingHandle::wait, or not at all.
  template <class Function>
  auto start(const BlockingLane& lane, Function function) {
    using Handle = BlockingCall<std::invoke_result_t<Function&, CancelToken&>>;
    auto job =
        std::make_shared<typename Handle::template JobWithFunction<Function>>(std::move(function));
    submit(lane, job);
    return Handle(scheduler_, std::move(job));
  }

 private:
  void submit(const BlockingLane& lane, std::shared_ptr<BlockingJob> job);

  std::shared_ptr<PoolScheduler> scheduler_;
};

}  // namespace sandhost::detail
