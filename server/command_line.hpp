// The command line of `sandhost serve`.
#pragma once

#include <sandhost/host.hpp>

#include <variant>

namespace sandhost::server {

// The exit status for a failure of sandhost's own, which is the same as the CLI's.
inline constexpr int kExitFailure = 125;

// Returns the options for the host, in which each flag overrides a key of the config. After --help
// or a usage error, which it prints, it returns the process's exit status instead.
std::variant<HostOptions, int> parse_command_line(int argc, char** argv);

}  // namespace sandhost::server
