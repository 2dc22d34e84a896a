#pragma once

#include <list>
#include <map>

#include "runtime/operation_state.hpp"

namespace sandhost::detail {

// The part of a total that is kept for clients that hold none of it. `weight` is what one needs.
inline uint64_t reserved_part(uint64_t total, uint64_t weight = 1) {
  return std::max(total / 8, weight);
}

inline Error too_many_queued_bytes() {
  return {
      "QueueFull",
      "this client's waiting requests already fill buffer_budget; try again later, or raise that"};
}

// Lets a fixed weight through at a time, with a bounded queue. One client's requests go in order
// of arrival. Between clients, the one that holds least goes first, and equals take turns. Only a
// client that holds nothing may use the reserved part.
class Gate {
  struct Waiter {
    enum class Fate : uint8_t { waiting, admitted, displaced };
    void settle(Fate outcome) {
      fate = outcome;
      if (waker) waker->wake();
    }
    // Null until it sleeps.
    Waker* waker;
    uint64_t weight;
    Fate fate = Fate::waiting;
  };
  // One client's part.
  struct Lane {
    std::list<Waiter*> queue;
    uint64_t held = 0;
    uint64_t quota = 0;
    uint64_t turn = 0;
    size_t visitors = 0;
    bool leaves_reserve = false;
  };
  using Lanes = std::map<std::string, Lane>;

 public:
  struct Leave {
    void operator()(Gate* gate) const { gate->leave(lane, weight); }
    Lanes::iterator lane;
    uint64_t weight;
  };
  using Pass = std::unique_ptr<Gate, Leave>;

  // `setting` is the config key that gives the width.
  Gate(uint64_t width, size_t queue_size, const char* setting = "queue.concurrency")
      : width_(width), queue_size_(queue_size), setting_(setting) {}
  // Throws Error if the queue is full, the wait is too long, or the caller cancels. `quota` is the
  // most that this client may hold.
  Task<Pass> enter(OperationState& progress, std::optional<Duration> patience, uint64_t weight = 1,
                   uint64_t quota = UINT64_MAX);
  void resize(uint64_t width, size_t queue_size);

  uint64_t held() const { return held_; }
  size_t waiting() const { return waiting_; }

 private:
  bool must_leave_reserve(const Lane& lane, uint64_t weight) const;
  void admit_waiters();
  // Turns away the newest of the longest queue, so that no client can keep the others out.
  void displace_one(Lane& newcomer);
  void leave(Lanes::iterator lane, uint64_t weight);

  uint64_t width_;
  size_t queue_size_;
  const char* setting_;
  Lanes lanes_;
  uint64_t held_ = 0;
  size_t waiting_ = 0;
  uint64_t turns_ = 0;
};

}  // namespace sandhost::detail
