#pragma once

#include <list>

#include "runtime/progress.hpp"

namespace sandhost::detail {

// Lets a fixed number through at a time, in order of arrival, with a bounded queue.
class Gate {
 public:
  struct Leave {
    void operator()(Gate* gate) const { gate->leave(); }
  };
  using Pass = std::unique_ptr<Gate, Leave>;

  Gate(size_t width, size_t queue_size) : free_(width), queue_size_(queue_size) {}

  // Throws Error if the queue is full, the wait is too long, or the caller cancels.
  Task<Pass> enter(Progress& progress, std::optional<Duration> patience);

 private:
  struct Waiter {
    Waker* waker;
    bool admitted = false;
  };
  void leave();

  size_t free_;
  size_t queue_size_;
  std::list<Waiter*> queue_;
};

}  // namespace sandhost::detail
