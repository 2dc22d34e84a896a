// Lets one fd stand for many operations, for the C API's watchers.
#pragma once

#include <algorithm>
#include <memory>
#include <mutex>
#include <span>
#include <unordered_set>
#include <vector>

#include "runtime/pollable_flag.hpp"

namespace sandhost::detail {

// The tags of the operations that have changed. Its fd is readable while it has any. Thread-safe.
class ChangeQueue {
 public:
  int fd() const { return has_tags_.fd(); }

  void add(uint64_t tag) {
    const std::scoped_lock lock(mutex_);
    tags_.insert(tag);
    has_tags_.set(true);
  }

  // Returns how many tags it moved into `room`.
  size_t take(std::span<uint64_t> room) {
    const std::scoped_lock lock(mutex_);
    size_t count = 0;
    for (; count < room.size() && !tags_.empty(); ++count)
      room[count] = tags_.extract(tags_.begin()).value();
    has_tags_.set(!tags_.empty());
    return count;
  }

 private:
  std::mutex mutex_;
  std::unordered_set<uint64_t> tags_;
  PollableFlag has_tags_;
};

// The queues that one operation reports its changes to. It keeps none of them alive. Thread-safe.
class Subscribers {
 public:
  // A queue that is already here only gets the new tag.
  void add(const std::shared_ptr<ChangeQueue>& queue, uint64_t tag) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(all_, [&](const Subscriber& each) {
      return each.queue.expired() || each.queue.lock() == queue;
    });
    all_.push_back({queue, tag});
  }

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
