#pragma once

#include <sandhost/operation.hpp>

namespace sandhost::cli {

// Whether standard input is worth passing on: it is open, and reading it would not stop this job.
bool has_input();
TerminalSize terminal_size();

// Joins an operation to the standard streams until it ends. A signal to stop cancels it.
void relay(Operation& operation, bool pass_input);

}  // namespace sandhost::cli
