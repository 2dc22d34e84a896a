// The host's event loop, with its timers and fd watchers. Only loop.cpp compiles Boost.Asio, which
// keeps the build short.
#pragma once

#include <array>
#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <thread>

#include "base/thread_check.hpp"

namespace sandhost::detail {

using namespace std::chrono_literals;

using Clock = std::chrono::steady_clock;
using Callback = std::function<void()>;
// The deadline of a wait that has no time limit.
inline constexpr Clock::time_point kNever = Clock::time_point::max();

// Starts a thread that has every signal blocked, so that the embedder's handlers never run on it.
std::thread start_thread_without_signals(Callback body);

class BulkPacer;
class Timer;

// Runs callbacks one at a time on one thread. Nothing that runs here may block.
class Loop {
 public:
  enum class Mode : uint8_t {
    // The loop has a thread of its own and follows the real clock.
    threaded,
    // For tests. The thread that makes the loop drives it, and time moves only by `advance`.
    manual,
  };

  explicit Loop(Mode mode = Mode::threaded);
  Loop(const Loop&) = delete;
  Loop& operator=(const Loop&) = delete;
  // Stops the loop. Callbacks that have not run are destroyed.
  ~Loop();

  // Queues `callback` to run on the loop. This is the only method that other threads may call.
  void post(Callback callback);
  // Returns the time that the loop's timers follow.
  Clock::time_point now() const { return fake_now_ ? *fake_now_ : Clock::now(); }
  // Returns the pacer of all the bulk data that passes through this loop.
  BulkPacer& pacer() { return *pacer_; }

  // Manual mode only. Runs the callbacks and timers that are ready, without waiting.
  void run_ready();
  // Manual mode only. Moves the fake clock forward, and runs each timer at its own time.
  void advance(Clock::duration length);

 private:
  friend class Timer;
  friend class FdWatcher;
  struct AsioObjects;
  using Schedule = std::multimap<Clock::time_point, Timer*>;
  bool needs_arming() const;
  void arm_soon();
  void arm();
  void fire_timers();

  std::unique_ptr<AsioObjects> asio_;
  // All timers share one of Asio's. Nearly every timer is cancelled before it fires, and removing
  // one from this map costs no system call.
  Schedule schedule_;
  Clock::time_point armed_for_ = kNever;
  bool is_arming_posted_ = false;
  std::optional<Clock::time_point> fake_now_;
  std::unique_ptr<BulkPacer> pacer_;
  std::thread thread_;
};

// Calls back on the loop at a set time. Use it only on the loop. The callback may destroy the
// timer.
class Timer {
 public:
  Timer(Loop& loop, Callback callback) : loop_(loop), callback_(std::move(callback)) {}
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;
  ~Timer() { cancel(); }

  // Replaces any earlier setting. kNever cancels the timer.
  void set(Clock::time_point time);
  void cancel();
  // Returns when the timer will fire, or kNever if it is not set.
  Clock::time_point due() const { return entry_ ? (*entry_)->first : kNever; }
  bool is_set() const { return entry_.has_value(); }

 private:
  friend class Loop;
  Loop& loop_;
  Callback callback_;
  std::optional<Loop::Schedule::iterator> entry_;
};

// Calls back on the loop when an fd is ready, and never after the watcher is destroyed. The caller
// owns the fd, which must outlive the watcher.
class FdWatcher {
 public:
  FdWatcher(Loop& loop, int fd, Callback on_readable, Callback on_writable);
  FdWatcher(const FdWatcher&) = delete;
  FdWatcher& operator=(const FdWatcher&) = delete;
  ~FdWatcher();

  // Each of these methods asks for one callback. Asking again while one is pending does nothing.
  void want_read() { want(0); }
  void want_write() { want(1); }

 private:
  struct Registration;
  void want(size_t direction);

  std::shared_ptr<Registration> registration_;
};

}  // namespace sandhost::detail
