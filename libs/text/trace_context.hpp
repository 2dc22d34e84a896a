// The trace ids of W3C Trace Context, and the `traceparent` header that carries them.
#pragma once

#include <string_view>

namespace sandhost::text {

// Returns whether `text` is 32 lower-case hex digits, not all of which are zero.
bool is_trace_id(std::string_view text);

// Returns the part of `traceparent` that is its trace id. For a malformed header, which the
// standard says to ignore, it returns empty text.
std::string_view trace_id_in(std::string_view traceparent);

}  // namespace sandhost::text
