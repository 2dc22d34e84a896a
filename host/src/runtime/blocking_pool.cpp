#include "runtime/blocking_pool.hpp"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <list>
#include <system_error>

namespace sandhost::detail {

using BlockingJobPtr = std::shared_ptr<BlockingJob>;

// The scheduler's mutex guards every lane.
struct LaneQueue {
  size_t width;
  size_t scheduled = 0;
  std::list<BlockingJobPtr> waiting;
};

// The state that a pool shares with its threads, which may outlive it.
class PoolScheduler : public std::enable_shared_from_this<PoolScheduler> {
 public:
  explicit PoolScheduler(Loop& loop) : loop_(&loop) {}

  void submit(BlockingJobPtr job) {
    std::unique_lock lock(mutex_);
    LaneQueue& lane = *job->lane_;
    if (lane.scheduled >= lane.width) return lane.waiting.push_back(std::move(job));
    schedule(std::move(job));
    lock.unlock();
    has_work_.notify_one();
  }

  void cancel(const BlockingJobPtr& job) {
    job->token_.cancel();
    std::unique_lock lock(mutex_);
    job->is_result_wanted_ = false;
    if (job->stage_ == BlockingJob::Stage::in_lane) {
      job->lane_->waiting.remove(job);
      lock.unlock();
      job->discard();
      job->pending_passes_ = 0;
    } else if (job->stage_ == BlockingJob::Stage::finished) {
      // The result already exists, so the job goes through the pool again to have it destroyed.
      ++job->pending_passes_;
      schedule(job);
      has_work_.notify_one();
    }
  }

  bool is_in_lane(const BlockingJob& job) {
    const std::scoped_lock lock(mutex_);
    return job.stage_ == BlockingJob::Stage::in_lane;
  }

  void stop() {
    std::unique_lock lock(mutex_);
    loop_ = nullptr;
    has_work_.notify_all();
    idle_thread_left_.wait(lock, [this] { return idle_threads_ == 0; });
    for (PoolThread& each : threads_) {
      if (!each.job) continue;
      each.job->token_.cancel();
      each.thread.detach();
    }
    lock.unlock();
    for (PoolThread& each : threads_) {
      if (each.thread.joinable()) each.thread.join();
    }
  }

 private:
  struct PoolThread {
    std::thread thread;
    // Null while the thread is idle.
    BlockingJobPtr job;
  };

  // Requires the lock.
  void schedule(BlockingJobPtr job) {
    if (ready_.size() >= idle_threads_) add_thread();
    make_ready(std::move(job));
  }

  // Requires the lock.
  void make_ready(BlockingJobPtr job) {
    ++job->lane_->scheduled;
    job->stage_ = BlockingJob::Stage::scheduled;
    ready_.push_back(std::move(job));
  }

  // Requires the lock. If the system has no thread to give, the job waits for an existing one.
  void add_thread() {
    PoolThread& added = threads_.emplace_back();
    try {
      added.thread =
          start_thread_without_signals([self = shared_from_this(), &added] { self->work(added); });
      ++idle_threads_;
    } catch (const std::system_error&) {
      threads_.pop_back();
      if (threads_.empty()) throw;
    }
  }

  void work(PoolThread& self) {
    std::unique_lock lock(mutex_);
    for (;; ++idle_threads_) {
      has_work_.wait(lock, [this] { return !loop_ || !ready_.empty(); });
      if (--idle_threads_ == 0 && !loop_) idle_thread_left_.notify_one();
      if (ready_.empty()) return;
      self.job = std::move(ready_.front());
      ready_.pop_front();
      BlockingJob& job = *self.job;
      lock.unlock();
      job.run(job.token_);
      lock.lock();
      if (!job.is_result_wanted_) {
        lock.unlock();
        job.discard();
        lock.lock();
      }
      finish(std::move(self.job));
    }
  }

  // Requires the lock. The calling thread is about to be idle, so the lane's next job needs no new
  // thread.
  void finish(BlockingJobPtr job) {
    job->stage_ = BlockingJob::Stage::finished;
    LaneQueue& lane = *job->lane_;
    if (--lane.scheduled < lane.width && !lane.waiting.empty()) {
      make_ready(std::move(lane.waiting.front()));
      lane.waiting.pop_front();
    }
    if (!loop_) return;
    loop_->post([done = std::move(job)] {
      if (--done->pending_passes_ == 0 && done->waker_) done->waker_->wake();
    });
  }

  std::mutex mutex_;
  std::condition_variable has_work_;
  std::condition_variable idle_thread_left_;
  // Null once the pool has been destroyed.
  Loop* loop_;
  // Jobs that their lanes have let through, and that no thread has taken yet.
  std::deque<BlockingJobPtr> ready_;
  std::list<PoolThread> threads_;
  size_t idle_threads_ = 0;
};

void CancelToken::cancel() {
  const std::scoped_lock lock(mutex_);
  is_cancelled_ = true;
  if (flag_) flag_->set(true);
}

int CancelToken::fd() {
  const std::scoped_lock lock(mutex_);
  if (!flag_) flag_.emplace().set(is_cancelled_);
  return flag_->fd();
}

BlockingLane::BlockingLane(size_t width) : queue_(std::make_shared<LaneQueue>(LaneQueue{width})) {}

BlockingHandle::~BlockingHandle() {
  if (!job_) return;
  job_->waker_ = nullptr;
  cancel();
}

void BlockingHandle::cancel() {
  if (!std::exchange(is_settled_, true)) scheduler_->cancel(job_);
}

Task<bool> BlockingHandle::wait(Loop& loop, Clock::time_point deadline) {
  Waker waker(loop);
  set_waker(&waker);
  while (!is_done() && loop.now() < deadline) co_await waker.sleep_until(deadline);
  set_waker(nullptr);
  co_return is_done();
}

Task<bool> BlockingHandle::wait(Loop& loop, Clock::time_point deadline, CancelScope& scope) {
  set_waker(scope.waker);
  while (!is_done() && !scope.cancelled() && loop.now() < deadline) {
    co_await scope.waker->sleep_until(deadline);
  }
  set_waker(nullptr);
  co_return is_done();
}

bool BlockingHandle::is_in_lane() const {
  return scheduler_->is_in_lane(*job_);
}

BlockingPool::BlockingPool(Loop& loop) : scheduler_(std::make_shared<PoolScheduler>(loop)) {}

BlockingPool::~BlockingPool() {
  scheduler_->stop();
}

void BlockingPool::submit(const BlockingLane& lane, std::shared_ptr<BlockingJob> job) {
  assert_on_loop();
  job->lane_ = lane.queue_;
  scheduler_->submit(std::move(job));
}

}  // namespace sandhost::detail
