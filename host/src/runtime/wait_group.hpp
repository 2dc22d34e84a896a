// Lets a coroutine wait until several pieces of background work have all ended.
#pragma once

#include <memory>

#include "runtime/task.hpp"

namespace sandhost::detail {

// Counts work that is under way. Use it only on the loop, and make it with make_shared.
class WaitGroup : public std::enable_shared_from_this<WaitGroup> {
  struct Leave {
    void operator()(WaitGroup* /*group*/) const {
      if (--group->members_ == 0) group->waker_.wake();
    }
    std::shared_ptr<WaitGroup> group;
  };

 public:
  // A member stands for a piece of work until it is destroyed, and keeps its group alive.
  using Member = std::unique_ptr<WaitGroup, Leave>;

  explicit WaitGroup(Loop& loop) : waker_(loop) {}

  // Adds a member.
  Member join() {
    ++members_;
    return {this, {shared_from_this()}};
  }

  // Ends once the group has no members. Only one coroutine may wait at a time.
  Task<> wait() {
    while (members_ > 0) co_await waker_.sleep_until(kNever);
  }

 private:
  Waker waker_;
  size_t members_ = 0;
};

}  // namespace sandhost::detail
