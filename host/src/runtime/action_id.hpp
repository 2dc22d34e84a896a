// The id and the trace by which an action is known in its result and in the logs.
#pragma once

#include <sandhost/result.hpp>

#include <cstddef>
#include <string>

namespace sandhost::detail {

inline constexpr size_t kMaxIdBytes = 1024;

// Returns a result that has only the action's id, or a new one, and its trace id. The action need
// not be valid: a long id is cut, and a malformed trace id is left out. Any thread may call this.
Result identified_result(const Action& action);

// Returns what a line of the log calls an action, such as "'a' of client 'ann' in trace 4bf9...".
// A quote, a backslash or a byte that is not printable ASCII becomes \xNN, so that no id can pass
// for another or for the rest of a line. `client` is empty for the host's owner.
std::string name_in_log(const Result& result, const std::string& client);

}  // namespace sandhost::detail
