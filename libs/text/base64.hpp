// Base64 with the standard alphabet of RFC 4648.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace sandhost::text {

// Returns `bytes` in base64, padded and on one line.
std::string encode_base64(std::string_view bytes);

// Returns the bytes that `encoded` stands for, or nothing if it is not base64. Spaces and line
// breaks are skipped, and padding is optional.
std::optional<std::string> decode_base64(std::string_view encoded);

}  // namespace sandhost::text
