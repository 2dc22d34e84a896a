#include "sandbox/circuit_breaker.hpp"

#include <fmt/core.h>

#include "base/error_text.hpp"

namespace sandhost::detail {

void CircuitBreaker::note_failure(const std::string& why) {
  last_failure_ = why;
  if (++failures_ < threshold_ || is_paused()) return;
  paused_until_ = loop_.now() + pause_;
  log_(LogLevel::warning, "backend {}: paused for {} after {} failures in a row", backend_,
       describe_duration(pause_), failures_);
}

void CircuitBreaker::check_not_paused() const {
  const auto left = std::chrono::ceil<std::chrono::seconds>(paused_until_ - loop_.now());
  if (left <= 0s) return;
  throw Error(ErrorCode::paused,
              fmt::format("it is paused for another {} because it kept failing: {}",
                          describe_duration(left), last_failure_));
}

}  // namespace sandhost::detail
