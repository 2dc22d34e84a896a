// Generates identifiers that cannot be guessed.
#pragma once

#include <cstddef>
#include <string>

namespace sandhost::detail {

// Returns `length` lower-case hex digits from the kernel's random source. `length` may be at most
// 256. Any thread may call this. Throws std::system_error.
std::string random_hex(size_t length);

}  // namespace sandhost::detail
