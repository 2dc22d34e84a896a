// The limit on the bytes of results that the host holds for its callers.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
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
  // The bytes that one client has in the budget.
  struct Account {
    uint64_t unsent_bytes = 0;
    uint64_t queued_bytes = 0;
    size_t shares = 0;
  };
  using Accounts = std::map<std::string, Account>;

 public:
  // How often a paused transfer asks whether there is room.
  static constexpr std::chrono::milliseconds kPollInterval{20};
  // An action gives up after waiting this long for room.
  static constexpr std::chrono::minutes kLongestWait{30};

  class Queued;

  // A share is one action's part of the budget. Destroying it gives the bytes back.
  class Share {
   public:
    // `request_bytes` is what the action holds while it waits in a queue.
    Share(std::shared_ptr<BufferBudget> budget, const std::string& client, uint64_t request_bytes);
    Share(const Share&) = delete;
    Share& operator=(const Share&) = delete;
    ~Share();

    // Counts more of the action's result.
    void add(uint64_t bytes);
    // Returns whether the action may begin its work.
    bool may_start();
    // Returns whether the action's sandbox may send more.
    bool may_grow() const;
    // Lets the share grow past the limit if no other has the overdraft. Returns whether it may.
    bool take_overdraft();

    // Records that a caller is waiting for the result or has let go of it. Either way, the result
    // will not be held for long.
    void mark_awaited();
    // Records that the whole result has arrived.
    void mark_finished();
    // Records that a server has the result, and is sending it at its client's pace.
    void mark_unsent();

    // Returns whether the client has left so much unread that it must catch up before it gets more.
    bool is_client_behind() const;
    // Returns whether the request fits beside those that its client already has in queues.
    bool may_queue() const;

   private:
    friend class Queued;
    bool deserves_exception() const;

    std::shared_ptr<BufferBudget> budget_;
    Accounts::iterator account_;
    uint64_t request_bytes_;
    uint64_t bytes_ = 0;
    bool is_awaited_ = false;
    bool waits_for_permit_ = false;
    bool is_unsent_ = false;
    bool may_overdraw_ = false;
  };

  // Counts an action as waiting in a queue, for as long as this object lives.
  class Queued {
   public:
    // What the action waits for. Another action holds a permit, and may have to run before this one
    // can. Room in the budget is freed by callers alone.
    enum class For { permit, room };

    Queued(Share& share, For what);
    Queued(const Queued&) = delete;
    Queued& operator=(const Queued&) = delete;
    ~Queued();

   private:
    Share& share_;
  };

  explicit BufferBudget(uint64_t limit) : limit_(limit) {}
  // Changes the limit. Bytes that are already held stay counted.
  void resize(uint64_t limit);

 private:
  bool is_behind(const Account& account) const { return account.unsent_bytes > limit_ / 4; }

  std::mutex mutex_;
  uint64_t limit_;
  uint64_t used_ = 0;
  Accounts accounts_;
  // The number of awaited actions that are queued for a permit.
  size_t awaited_without_permit_ = 0;
  // The share that last took the overdraft, and the time after which another may take it anyway.
  const Share* overdrawn_ = nullptr;
  Clock::time_point overdraft_ends_;
};

}  // namespace sandhost::detail
