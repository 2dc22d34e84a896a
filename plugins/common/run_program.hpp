#pragma once

#include "common/deadline.hpp"
#include "common/os.hpp"

namespace sandhost::bundled {

struct Ran {
  bool failed = false;
  std::string out;
  std::string err;
};

// Runs a helper of the user's, such as one that gives credentials, with this process's environment
// and `variables` (NAME=VALUE) over it. Throws std::system_error if it cannot start.
Ran run_program(const Strings& arguments, Strings variables, std::string_view input,
                const Deadline& deadline);

}  // namespace sandhost::bundled
