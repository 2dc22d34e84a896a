// Refers to processes by pidfd, and prepares a process's fds for exec.
#pragma once

#include <sys/types.h>

#include <vector>

#include "posix/fd.hpp"

namespace sandhost::inline posix {

// Opens a pidfd, which becomes readable when the process ends. Throws std::system_error.
Fd open_pidfd(pid_t pid);

// Sends a signal to the process of `pidfd`. Does nothing if that process has ended.
void send_signal(const Fd& pidfd, int signal);

// Makes fds[N] this process's fd N, and marks every other fd close-on-exec. Only a process with one
// thread may call this. Throws std::system_error.
void arrange_fds(const std::vector<int>& fds);

}  // namespace sandhost::inline posix
