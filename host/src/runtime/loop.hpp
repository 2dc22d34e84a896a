// The host's one event loop. Only loop.cpp compiles Boost.Asio.
#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <thread>

namespace sandhost::detail {

using Clock = std::chrono::steady_clock;
using Callback = std::function<void()>;
inline constexpr Clock::time_point kNever = Clock::time_point::max();

// A thread with every signal blocked, so that the embedder's handlers never run on it.
std::thread start_quiet_thread(Callback body);

class Loop {
 public:
  Loop();
  Loop(const Loop&) = delete;
  Loop& operator=(const Loop&) = delete;
  ~Loop();

  // The only call that other threads may make.
  void post(Callback callback);

 private:
  friend class Timer;
  friend class Watch;
  struct Asio;
  using Schedule = std::multimap<Clock::time_point, class Timer*>;
  void arm();
  void fire_timers();

  std::unique_ptr<Asio> asio_;
  // Nearly every deadline is cancelled, and here that costs no system call.
  Schedule schedule_;
  Clock::time_point armed_for_ = kNever;
  std::thread thread_;
};

class Timer {
 public:
  Timer(Loop& loop, Callback callback) : loop_(loop), callback_(std::move(callback)) {}
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;
  ~Timer() { cancel(); }

  void set(Clock::time_point time);
  void cancel();
  bool is_set() const { return entry_.has_value(); }

 private:
  friend class Loop;
  Loop& loop_;
  Callback callback_;
  std::optional<Loop::Schedule::iterator> entry_;
};

// Calls back once for each `want`, and never after it is destroyed. The fd must outlive it.
class Watch {
 public:
  Watch(Loop& loop, int fd, Callback on_readable, Callback on_writable);
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch();

  void want_read() { want(0); }
  void want_write() { want(1); }

 private:
  struct State;
  void want(size_t direction);

  std::shared_ptr<State> state_;
};

}  // namespace sandhost::detail
