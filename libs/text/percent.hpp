// The percent-encoding of RFC 3986, for the parts of a URL.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace sandhost::text {

// The punctuation that has no special meaning in any part of a URL.
inline constexpr std::string_view kUnreserved = "-._~";

// Returns `bytes` with each byte written as %XX in upper case, except for ASCII letters, digits and
// the characters in `kept`.
std::string percent_encode(std::string_view bytes, std::string_view kept = kUnreserved);

// Returns `encoded` with each %XX replaced by its byte, or nothing if a % is not followed by two
// hexadecimal digits. A + stays a +.
std::optional<std::string> percent_decode(std::string_view encoded);

}  // namespace sandhost::text
