// Remembers the sandboxes that could not be removed while their engine was out of reach.
// `sandhost gc` would leave them, because their host is alive.
#pragma once

#include <cstddef>
#include <deque>
#include <exception>
#include <mutex>
#include <utility>

namespace sandhost::bundled {

// A bounded queue of `Ref`s, each of which identifies a sandbox. Thread-safe.
template <class Ref>
class FailedRemovals {
 public:
  // Keeps `sandbox` for retry().
  void keep(Ref sandbox) {
    const std::scoped_lock lock(mutex_);
    if (kept_.size() < kMaxKept) kept_.push_back(std::move(sandbox));
  }

  // Calls `remove` with each kept sandbox, until a call throws. That sandbox goes to the back of
  // the queue, so that it cannot hold up the others for ever.
  template <class Remove>
  void retry(const Remove& remove) {
    for (std::unique_lock lock(mutex_); !kept_.empty(); lock.lock()) {
      Ref sandbox = std::move(kept_.front());
      kept_.pop_front();
      lock.unlock();
      try {
        remove(sandbox);
      } catch (const std::exception&) {
        return keep(std::move(sandbox));
      }
    }
  }

 private:
  static constexpr size_t kMaxKept = 10000;

  std::mutex mutex_;
  std::deque<Ref> kept_;
};

}  // namespace sandhost::bundled
