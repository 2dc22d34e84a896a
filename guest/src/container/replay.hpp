#pragma once

#include "base/os.hpp"

namespace sandhost::guest {

// Forks. The child returns nothing, and is to serve on its standard input and output. The parent
// plays the host's part from the script in `path`, prints what the child says as numbered lines of
// text, and returns the code's exit code.
std::optional<int> fork_and_replay(const std::string& path);

}  // namespace sandhost::guest
