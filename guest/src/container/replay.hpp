// Implements --replay, for engines that give a sandbox no input once it has started.
// <sandhost/plugin.h> describes the replay extension.
#pragma once

#include <optional>
#include <string>

namespace sandhost::guest {

// Forks. In the child, returns nothing, and the caller must then serve on standard input and output
// as usual. The parent acts as the child's host: it sends the frames of the script at `path`,
// prints the child's replies as numbered lines of base64, and returns the exit code of the code.
std::optional<int> fork_and_replay(const std::string& path);

}  // namespace sandhost::guest
