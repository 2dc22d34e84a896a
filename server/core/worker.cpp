#include "core/worker.hpp"

#include <condition_variable>
#include <mutex>
#include <utility>
#include <vector>

namespace sandhost::server {

struct Worker::Queue {
  // Waits for jobs, and returns none only when the queue has been closed.
  std::vector<Job> take() {
    std::unique_lock lock(mutex);
    changed.wait(lock, [this] { return is_closed || !jobs.empty(); });
    return std::exchange(jobs, {});
  }

  std::mutex mutex;
  std::condition_variable changed;
  std::vector<Job> jobs;
  bool is_closed = false;
};

Worker::Worker()
    : queue_(std::make_shared<Queue>()), thread_([this] {
        for (auto jobs = queue_->take(); !jobs.empty(); jobs = queue_->take()) {
          for (Job& job : jobs) std::exchange(job, nullptr)();
        }
      }) {}

Worker::~Worker() {
  {
    const std::scoped_lock lock(queue_->mutex);
    queue_->is_closed = true;
  }
  queue_->changed.notify_one();
  thread_.join();
}

Worker::Post Worker::poster() const {
  return [queue = queue_](Job job) {
    std::unique_lock lock(queue->mutex);
    const bool is_open = !queue->is_closed;
    if (is_open) queue->jobs.push_back(std::exchange(job, nullptr));
    lock.unlock();
    is_open ? queue->changed.notify_one() : job();
  };
}

}  // namespace sandhost::server
