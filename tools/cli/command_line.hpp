// Defines the subcommands' flags and help, and chooses the subcommand to run.
#pragma once

namespace sandhost::cli {

// Parses the command line and runs its subcommand. Returns the exit status, and lets the
// subcommand's exceptions through.
int run_command_line(int argc, char** argv);

}  // namespace sandhost::cli
