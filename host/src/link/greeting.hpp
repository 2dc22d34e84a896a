// An engine may write messages of its own on a stream before the guest's greeting.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "posix/strings.hpp"

namespace sandhost::detail {

inline constexpr size_t kMaxBytesBeforeGreeting = 65536;

// Returns `failure`, followed by the start of what the engine `said`, which often gives the cause.
inline std::string with_engine_message(const std::string& failure, std::string_view said) {
  const std::string quoted = trimmed(std::string(said.substr(0, 2000)));
  return quoted.empty() ? failure : failure + ", after it said: " + quoted;
}

}  // namespace sandhost::detail
