// Writes to standard output and standard error. A write waits for a slow reader, but once a signal
// has asked the process to stop, a stream that takes nothing for two seconds is abandoned.
#pragma once

#include <exception>
#include <string_view>

namespace sandhost::cli {

// Writes all of `bytes` to standard output. If that fails, it asks the process to stop and returns
// false.
bool write_stdout(std::string_view bytes);

// Writes all of `bytes` to standard error. If that fails, it returns false with errno set.
bool write_stderr(std::string_view bytes);

// Asks the process to stop, because a write to the standard stream `fd` failed with errno. It does
// nothing if the process is already stopping.
void handle_write_failure(int fd);

// Returns whether some output was lost, for a reason other than that its reader had gone.
bool output_was_lost();

// Prints "sandhost: MESSAGE" on standard error. Control characters are replaced, because sandboxed
// code may have chosen part of the message.
void print_message(std::string_view message);

// Prints an error as print_message does. Each fault of a bad config gets a line of its own.
void print_error(const std::exception& error);

// Does what print_message does, but never waits for a slow reader, because the host's event loop
// calls it. A message that finds no room is printed with a later one, or by flush_log_messages.
// Messages are dropped while a MiB of them is waiting.
void print_log_message(std::string_view message);

// Prints the log messages that are still waiting.
void flush_log_messages();

}  // namespace sandhost::cli
