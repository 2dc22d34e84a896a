// A thread for work that would hold up every call if the serving thread did it.
#pragma once

#include <functional>
#include <memory>
#include <thread>

namespace sandhost::server {

// Runs jobs one at a time, in order. The destructor waits for those that have been posted.
class Worker {
 public:
  // A job must not throw.
  using Job = std::function<void()>;
  // Queues a job. Any thread may call it. Once the worker is gone, it runs the job itself.
  using Post = std::function<void(Job)>;

  Worker();
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();

  // Returns a function that stays valid after the worker is gone.
  Post poster() const;

 private:
  struct Queue;

  std::shared_ptr<Queue> queue_;
  std::thread thread_;
};

}  // namespace sandhost::server
