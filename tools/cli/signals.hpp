// Turns signals into flags that the subcommands' loops check, so that sandboxes are cleaned up.
#pragma once

#include <poll.h>

#include <vector>

namespace sandhost::cli {

// Makes SIGINT, SIGTERM and SIGHUP ask the process to stop, and ignores SIGPIPE. A second SIGINT
// ends the process at once. Call it once, before the host is made. Throws std::system_error.
void catch_signals();

// Returns the signal that asked the process to stop, or zero. Any thread may call this.
int stop_signal();

// Asks the process to stop as SIGPIPE would, because a standard stream cannot be written to.
void stop_for_broken_stream();

// Returns whether the terminal has changed size since the last call.
bool take_resize();

// Waits until one of `fds` is ready, a signal arrives, or the time has passed. Sets each `revents`,
// and skips the entries whose fd is negative.
void poll_or_signal(std::vector<pollfd>& fds, int milliseconds = -1);

}  // namespace sandhost::cli
