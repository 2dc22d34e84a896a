#pragma once

#include <span>
#include <stdexcept>
#include <string_view>

namespace sandhost::detail {

// Bytes both ways. No call blocks, and each throws std::runtime_error on a failure.
class Stream {
 public:
  virtual ~Stream() = default;
  // Zero: none for now, or none ever if `has_ended`.
  virtual size_t read(std::span<char> room) = 0;
  // Zero: no room for now. Offer the same bytes again.
  virtual size_t write(std::string_view bytes) = 0;
  virtual void end_writing() = 0;
  virtual bool has_ended() const = 0;
};

}  // namespace sandhost::detail
