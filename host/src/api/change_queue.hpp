// Lets one fd stand for many operations, for the C API's watchers.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <unordered_set>
#include <vector>

#include "runtime/pollable_flag.hpp"

namespace sandhost::detail {

// The tags of the operations that have changed. The queue's fd is readable while it holds any tag.
// Any thread may call any method.
class ChangeQueue {
 public:
  // Returns the fd to poll. The queue owns it.
  int fd() const { return has_tags_.fd(); }

  // Queues a tag, unless it is already queued.
  void add(uint64_t tag) {
    const std::scoped_lock lock(mutex_);
    tags_.insert(tag);
    has_tags_.set(true);
  }

  // Moves as many tags as fit into `buffer`, and returns their count.
  size_t take(std::span<uint64_t> buffer) {
    const std::scoped_lock lock(mutex_);
    size_t count = 0;
    for (; count < buffer.size() && !tags_.empty(); ++count)
      buffer[count] = tags_.extract(tags_.begin()).value();
    has_tags_.set(!tags_.empty());
    return count;
  }

 private:
  std::mutex mutex_;
  std::unordered_set<uint64_t> tags_;
  PollableFlag has_tags_;
};

// The queues that one operation reports its changes to. The list does not keep them alive. Any
// thread may call any method.
class Subscribers {
 public:
  // Adds a queue with the tag to put in it. Adding a queue again replaces its tag.
  void add(const std::shared_ptr<ChangeQueue>& queue, uint64_t tag) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(all_, [&](const Subscriber& each) {
      return each.queue.expired() || each.queue.lock() == queue;
    });
    all_.push_back({queue, tag});
  }

  // Puts the operation's tag in every queue that still exists.
  void notify() {
    const std::scoped_lock lock(mutex_);
    for (const Subscriber& each : all_) {
      if (const auto queue = each.queue.lock()) queue->add(each.tag);
    }
  }

 private:
  struct Subscriber {
    std::weak_ptr<ChangeQueue> queue;
    uint64_t tag;
  };

  std::mutex mutex_;
  std::vector<Subscriber> all_;
};

}  // namespace sandhost::detail
