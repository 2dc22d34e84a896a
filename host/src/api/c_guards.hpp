// Keeps exceptions from reaching the callers of the C API.
#pragma once

#include <cstring>
#include <exception>

namespace sandhost::detail {

// Returns what `body` does. This suits calls that fail only when memory or fds run out.
template <class Value, class Body>
Value or_else(Value on_failure, Body body) noexcept {
  try {
    return body();
  } catch (...) {
    return on_failure;
  }
}

// Returns what `body` does, and hands an exception's message to the caller in `*error`.
template <class Value, class Body>
Value or_report(Value on_failure, char** error, Body body) noexcept {
  if (error) *error = nullptr;
  try {
    return body();
  } catch (const std::exception& failure) {
    if (error) *error = ::strdup(failure.what());
    return on_failure;
  }
}

}  // namespace sandhost::detail
