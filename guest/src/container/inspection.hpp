// Checks from inside a container what its engine has really done. An engine can accept a limit and
// then drop it, or leave a mount below a read-only one writable.
#pragma once

#include "base/options.hpp"
#include "protocol/protocol.hpp"

namespace sandhost::guest {

// Notes in `hello` each limit that does not hold as the plugin expects, and refuses if the user set
// that limit. Where measuring can make up for the engine, this turns it on in `options`.
void inspect_container(Options& options, protocol::Hello& hello);

}  // namespace sandhost::guest
