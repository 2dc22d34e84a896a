// Parses the timestamps that engines send.
#pragma once

#include <cstdint>
#include <string>

namespace sandhost::bundled {

// Returns the Unix time of an RFC 3339 timestamp or an HTTP date, or zero if `text` is neither.
int64_t parse_timestamp(const std::string& text);

}  // namespace sandhost::bundled
