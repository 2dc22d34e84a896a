// How the server's process receives signals, and how it makes sure to exit.
#pragma once

#include <chrono>

namespace sandhost::server {

// Blocks SIGHUP, SIGINT, SIGTERM and SIGPIPE, which are then seen only through the functions below.
// Call it before any thread starts, so that every thread inherits the mask.
void block_signals();

// Takes one blocked signal and returns its number. Returns zero if none comes within `timeout`.
int wait_for_signal(std::chrono::milliseconds timeout);

// Returns whether SIGINT or SIGTERM is waiting to be taken.
bool is_stop_signal_pending();

// Ends the process with `status` if it is still running a few seconds from now. Call it once only
// memory and threads remain to be released. A thread that is stuck on a stalled file or pipe, such
// as standard error, then cannot keep the process alive.
void set_exit_deadline(int status);

}  // namespace sandhost::server
