// Stops the host from asking a backend that keeps failing.
#pragma once

#include <string>

#include "runtime/log.hpp"
#include "runtime/loop.hpp"

namespace sandhost::detail {

// Pauses a backend for a while after several failures in a row. When the pause is over, the next
// failure starts another at once, and a success resets the count. Use it only on the loop.
class CircuitBreaker {
 public:
  // `backend` is the name that the log shows.
  CircuitBreaker(const Loop& loop, Log log, std::string backend, unsigned threshold, Duration pause)
      : loop_(loop),
        log_(std::move(log)),
        backend_(std::move(backend)),
        threshold_(threshold),
        pause_(pause) {}

  // Resets the count of failures in a row.
  void note_success() { failures_ = 0; }
  // Counts a failure, and starts a pause at the threshold. A failure during a pause does not make
  // the pause longer.
  void note_failure(const std::string& why);

  bool is_paused() const { return loop_.now() < paused_until_; }
  // Throws an Error that gives the last failure if the backend is paused.
  void check_not_paused() const;

 private:
  const Loop& loop_;
  const Log log_;
  const std::string backend_;
  const unsigned threshold_;
  const Duration pause_;
  unsigned failures_ = 0;
  std::string last_failure_;
  Clock::time_point paused_until_;
};

}  // namespace sandhost::detail
