// Connects an operation to the process's standard streams and terminal.
#pragma once

#include <sandhost/action.hpp>
#include <sandhost/host.hpp>
#include <sandhost/operation.hpp>

namespace sandhost::cli {

// Returns false in a background job, which the terminal would stop for reading standard input.
bool may_read_stdin();

// Returns the size of the terminal on standard input, or a default size if there is none.
TerminalSize terminal_size();

// Copies the operation's output to the standard streams until it ends, and with `pass_input` copies
// standard input to it. A signal that asks the process to stop cancels the operation.
void relay(Operation& operation, bool pass_input);

// Opens a session, and returns the action's result. A signal cancels the opening.
Result open_until_signal(const Host& host, OpenSession options);

}  // namespace sandhost::cli
