#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace sandhost::bundled {

std::string to_base64(std::string_view bytes);
// Nothing if it is not base64. White space is skipped.
std::optional<std::string> from_base64(std::string_view text);
// SHA-256, in hexadecimal.
std::string digest(std::string_view bytes);
// For one part of a URL. Characters in `kept` stay as they are.
std::string escaped(std::string_view text, std::string_view kept = {});
// A % that begins no escape stays as it is.
std::string unescaped(std::string_view text);
// Seconds since 1970, from RFC 3339 or an HTTP date. Zero if it is neither.
int64_t parse_time(const std::string& text);

}  // namespace sandhost::bundled
