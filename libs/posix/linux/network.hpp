// Sets up the network of a new network namespace or virtual machine.
#pragma once

namespace sandhost::inline posix {

// Brings up the interface `lo`, which needs CAP_NET_ADMIN. Throws std::system_error.
void bring_up_loopback();

}  // namespace sandhost::inline posix
