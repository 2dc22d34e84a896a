// The exit statuses of the subcommands that run code. docs/command-line.md lists them.
#pragma once

#include <sandhost/result.hpp>

namespace sandhost::cli {

// These follow timeout(1), which also has to tell its own outcomes from the program's.
inline constexpr int kExitTimeout = 124;
inline constexpr int kExitFailure = 125;

// Returns 128 + N if signal N has asked the process to stop, as a shell would, or else zero.
int signal_exit_status();

// Prints on standard error what the code's own output has not shown of `result`, and returns the
// exit status for it. With `quietly`, only output that was cut is reported.
int report_result(const Result& result, bool quietly = false);

}  // namespace sandhost::cli
