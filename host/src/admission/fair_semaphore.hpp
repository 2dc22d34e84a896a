// A weighted semaphore that shares its capacity fairly between clients.
#pragma once

#include <algorithm>
#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "runtime/task.hpp"

namespace sandhost::detail {

// Returns the part of `total` that is kept for clients that hold none of it. The part is at least
// `weight`, which is what one request needs.
inline uint64_t reserved_part(uint64_t total, uint64_t weight = 1) {
  return std::max(total / 8, weight);
}

// Grants up to a fixed total weight at a time, and queues other requests. One client's requests are
// granted in order of arrival. Between clients, the one that holds least goes first, and equals
// take turns. Use it only on the loop, but for `would_displace`. It must outlive its permits.
//
// Most callers want acquire_permit, in admission/queueing.hpp, which also does the waiting.
class FairSemaphore {
 public:
  class Ticket;

 private:
  struct ClientQueue {
    std::list<Ticket*> tickets;
    uint64_t held = 0;
    uint64_t quota = 0;
    // When the client was last served, as a count of grants.
    uint64_t turn = 0;
    // The number of permits, granted or not, that refer to this queue.
    size_t permits = 0;
    bool leaves_reserve = false;
  };
  using ClientQueues = std::map<std::string, ClientQueue>;

 public:
  // What one request asks for.
  struct Demand {
    std::string client;
    uint64_t weight = 1;
    // The most weight that this client may hold.
    uint64_t quota = UINT64_MAX;
    // Whether the client may use the reserved part only while it holds nothing.
    bool leaves_reserve = false;
  };

  struct Release {
    void operator()(FairSemaphore* semaphore) const { semaphore->release(client, weight); }
    ClientQueues::iterator client;
    uint64_t weight;
  };
  // Granted weight, which goes back when the permit is destroyed.
  using Permit = std::unique_ptr<FairSemaphore, Release>;

  // A request's place in the queue. Destroying the ticket withdraws the request.
  class Ticket {
   public:
    enum class State : uint8_t { waiting, granted, displaced };

    // The request is granted at once if there is room.
    Ticket(FairSemaphore& semaphore, const Demand& demand);
    Ticket(const Ticket&) = delete;
    Ticket& operator=(const Ticket&) = delete;
    ~Ticket();

    State state() const { return state_; }
    // Commits a waiting ticket to the queue, and has `waker` woken when its state changes. If the
    // queue is full, the newest ticket of the client with the most is displaced. That may be this
    // ticket.
    void start_waiting(Waker& waker);
    // Returns whether the client holds all that its quota allows.
    bool is_at_quota() const;
    // Call this once, when the state is `granted`.
    Permit take_permit() { return std::move(permit_); }

   private:
    friend class FairSemaphore;
    void settle(State outcome);

    // The permit keeps the client's queue in being, and has no weight until it is granted.
    Permit permit_;
    const uint64_t weight_;
    State state_ = State::waiting;
    Waker* waker_ = nullptr;
  };

  // `setting` names the config key that gives the capacity, for error messages.
  FairSemaphore(uint64_t capacity, size_t queue_size, const char* setting = "queue.concurrency")
      : capacity_(capacity), queue_size_(queue_size), setting_(setting) {}

  // Changes the limits. Permits that have been granted stay valid.
  void resize(uint64_t capacity, size_t queue_size);

  // Why a request finds no place in the queue.
  struct Displacement {
    size_t queue_size;
    bool is_at_quota;
  };
  // Returns a value only if a ticket for `demand` would be displaced as soon as it began to wait.
  // Any thread may call this.
  std::optional<Displacement> would_displace(const Demand& demand) const;

  uint64_t held() const { return held_; }
  size_t waiting() const { return waiting_; }
  size_t queue_size() const { return queue_size_; }
  const char* setting() const { return setting_; }

 private:
  bool must_leave_reserve(const ClientQueue& client, uint64_t weight) const;
  void grant_waiting();
  void displace_one(ClientQueue& newcomer);
  void release(ClientQueues::iterator client, uint64_t weight);

  // The loop holds this lock to change anything, and other threads hold it to read.
  mutable std::mutex mutex_;
  uint64_t capacity_;
  size_t queue_size_;
  const char* setting_;
  ClientQueues clients_;
  uint64_t held_ = 0;
  size_t waiting_ = 0;
  uint64_t turns_ = 0;
};

}  // namespace sandhost::detail
