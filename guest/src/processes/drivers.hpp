// Starts interpreters under the drivers in guest/drivers.
//
// A driver is a small program, in the interpreter's own language, that runs code for the guest. The
// guest embeds Python's and the host sends the others, so the image needs no files from sandhost.
// An interpreter reads its driver from kDriverSourceFd, and then talks to the guest on fd 3 (see
// driver_connection.hpp).
#pragma once

#include <string>
#include <string_view>

#include "posix/fd.hpp"
#include "posix/strings.hpp"
#include "protocol/protocol.hpp"

namespace sandhost::guest {

inline constexpr int kDriverSourceFd = 4;
inline constexpr const char* kDriverSourcePath = "/dev/fd/4";

// Returns the command line that makes `interpreter` run the driver on kDriverSourceFd.
Strings driver_command(protocol::Driver driver, const std::string& interpreter);

// Returns a socket from which a driver's source can be read to its end. That is the source which
// the host has `sent`, or else Python's.
Fd driver_source(std::string_view sent = {});

// Returns the source that holds a script, from what the host has `sent`. Bash's ends at a NUL,
// after which comes the driver for cells. node has one source for both.
std::string_view hook_source(std::string_view sent);

// Returns whether node runs the language, and not a runtime that a config has put in its place.
bool runs_on_node(const protocol::Language& language);

// Returns whether the driver can be asked to save now. Bash saves in a subshell, and would exit if
// the sandbox's process limit left no room for one.
bool has_room_to_save(protocol::Driver driver);

}  // namespace sandhost::guest
