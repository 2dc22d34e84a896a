// Hexadecimal encoding.
#pragma once

#include <string>
#include <string_view>

namespace sandhost::text {

// Returns two lower-case hexadecimal digits for each byte.
std::string encode_hex(std::string_view bytes);

}  // namespace sandhost::text
