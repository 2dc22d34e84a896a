// Runs a program of the user's, such as a credential helper, and collects its output.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "common/deadline.hpp"
#include "posix/strings.hpp"

namespace sandhost::bundled {

// How a program ended, and the first MiB of each of its outputs, trimmed.
struct ProgramOutput {
  bool failed = false;
  std::string out;
  std::string err;
};

// A program gets copies of `extra_fds` from this number on.
inline constexpr int kFirstExtraProgramFd = 3;

// Runs a program to its end, with `input` as its standard input. Its environment is this process's,
// with `variables` (each NAME=VALUE) set over it. Throws std::system_error if it cannot start. If
// `deadline` passes or is cancelled, the program is killed and plugin::Error is thrown.
ProgramOutput run_program(const Strings& arguments, Strings variables, std::string_view input,
                          const Deadline& deadline, const std::vector<int>& extra_fds = {});

}  // namespace sandhost::bundled
