// The host's one budget for the bytes that it holds on its callers' behalf.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <string>

#include "runtime/loop.hpp"

namespace sandhost::detail {

// Counts the bytes of results from their arrival until a caller takes them. While they are past the
// limit, sandboxes may send no more and new work waits. To rule out a deadlock, one result at a
// time may overdraw the budget, if a caller is waiting for it.
//
// The budget is thread-safe and wakes nobody, because results outlive the loop. Waiters poll it.
class BufferBudget {
  // What one client has in the budget.
  struct Account {
    uint64_t unsent_bytes = 0;
    uint64_t queued_bytes = 0;
    size_t shares = 0;
  };
  using Accounts = std::map<std::string, Account>;

 public:
  static constexpr std::chrono::milliseconds kPollInterval{20};
  // An action gives up after waiting this long for room.
  static constexpr std::chrono::minutes kLongestWait{30};

  class Queued;

  // One action's part of the budget. Destroying it gives the bytes back.
  class Share {
   public:
    Share(std::shared_ptr<BufferBudget> budget, const std::string& client, uint64_t request_bytes);
    Share(const Share&) = delete;
    Share& operator=(const Share&) = delete;
    ~Share();

    void add(uint64_t bytes);
    // Whether the action may begin its work now.
    bool may_start();
    // Whether its sandbox may send more.
    bool may_grow() const;
    // Lets it grow past the limit, if it is its turn.
    bool take_overdraft();

    // A caller is waiting for the result, or has let go of it, so it will not be held for long.
    void mark_awaited();
    void mark_finished();
    // A server has the result, and is sending it at its client's pace.
    void mark_unsent();

    // Whether its client has left so much unread that it gets no more until it has caught up.
    bool is_client_behind() const;
    // Whether its request fits beside those that its client already has in queues.
    bool may_queue() const;

   private:
    friend class Queued;
    bool deserves_exception() const;

    std::shared_ptr<BufferBudget> budget_;
    Accounts::iterator account_;
    uint64_t request_bytes_;
    uint64_t bytes_ = 0;
    bool is_awaited_ = false;
    bool waits_for_place_ = false;
    bool is_unsent_ = false;
    bool may_overdraw_ = false;
  };

  // Counts an action as waiting in a queue, for as long as this lives.
  class Queued {
   public:
    // A place is held by another action, which may have to run before this one can. Room is not.
    enum class For { place, room };

    Queued(Share& share, For what);
    Queued(const Queued&) = delete;
    Queued& operator=(const Queued&) = delete;
    ~Queued();

   private:
    Share& share_;
  };

  explicit BufferBudget(uint64_t limit) : limit_(limit) {}
  void resize(uint64_t limit);

 private:
  bool is_behind(const Account& account) const { return account.unsent_bytes > limit_ / 4; }

  std::mutex mutex_;
  uint64_t limit_;
  uint64_t used_ = 0;
  Accounts accounts_;
  size_t awaited_without_place_ = 0;
  // The share that last took the overdraft, and the time after which another may take it anyway.
  const Share* overdrawn_ = nullptr;
  Clock::time_point overdraft_ends_;
};

}  // namespace sandhost::detail
