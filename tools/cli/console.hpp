// The process's standard streams and signals.
#pragma once

#include <poll.h>

#include <string>
#include <string_view>
#include <vector>

namespace sandhost::cli {

// From now on SIGINT, SIGTERM and SIGHUP ask to stop, and a second one ends the process at once.
void catch_signals();
// The signal that asked to stop, or zero. A closed standard output counts as SIGPIPE.
int stop_signal();
// Whether the terminal has changed size since this was last asked.
bool take_resize();
// Waits for one of `fds` (negative ones are skipped), a signal, or the time to pass.
void wait_for(std::vector<pollfd>& fds, int milliseconds = -1);

// Returns false if the write failed, or the process was asked to stop while it waited. A failure on
// standard output is also passed to `note_write_failure`.
bool write_all(int fd, std::string_view bytes);
// Asks the process to stop, because the standard stream `fd` failed with `errno`.
void note_write_failure(int fd);
// Whether some output was lost, for a reason other than that its reader had gone.
bool output_was_lost();
// A line on standard error. Control characters, which may be the code's, are replaced.
void say(std::string_view message);
// Throws Error if it cannot be read or is longer than `limit`. "-" is standard input.
std::string read_file(const std::string& path, size_t limit);
[[noreturn]] void fail_on(const std::string& what);

}  // namespace sandhost::cli
