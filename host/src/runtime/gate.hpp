#pragma once

#include <list>

#include "runtime/progress.hpp"

namespace sandhost::detail {

// Lets a fixed weight through at a time, in order of arrival, with a bounded queue.
class Gate {
 public:
  struct Leave {
    void operator()(Gate* gate) const { gate->leave(weight); }
    uint64_t weight;
  };
  using Pass = std::unique_ptr<Gate, Leave>;

  // `setting` is the config key that gives the width.
  Gate(uint64_t width, size_t queue_size, const char* setting = "queue.concurrency")
      : free_(width), queue_size_(queue_size), setting_(setting) {}
  // Throws Error if the queue is full, the wait is too long, or the caller cancels.
  Task<Pass> enter(Progress& progress, std::optional<Duration> patience, uint64_t weight = 1);

 private:
  struct Waiter {
    Waker* waker;
    uint64_t weight;
    bool admitted = false;
  };
  void leave(uint64_t weight);

  uint64_t free_;
  size_t queue_size_;
  const char* setting_;
  std::list<Waiter*> queue_;
};

}  // namespace sandhost::detail
