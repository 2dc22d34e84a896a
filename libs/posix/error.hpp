// Turns a failed system call into an exception.
//
// All of libs/posix is in an inline namespace. Code in `sandhost` calls it unqualified, or with
// `posix::` where a nearer name is in the way. Every function may be called from any thread.
#pragma once

#include <string_view>

namespace sandhost::inline posix {

// Throws std::system_error. Its code().value() is errno, and its message is "SUBJECT: REASON".
[[noreturn]] void fail(std::string_view subject);

// Returns the result of a system call, or calls fail(subject) if the result is negative.
template <class T>
T check(T result, std::string_view subject) {
  if (result < 0) fail(subject);
  return result;
}

}  // namespace sandhost::inline posix
