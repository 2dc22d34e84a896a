// The options of a `command` backend. docs/command-backend.md describes them.
#pragma once

#include <sandhost/plugin.h>

#include <string>
#include <string_view>

#include "posix/strings.hpp"

namespace sandhost::bundled::command {

struct CommandOptions {
  // Throws plugin::Error if the options cannot work.
  explicit CommandOptions(const sandhost_backend_config& config);

  // Returns whether `abilities` or `enforces` has this name.
  bool states(std::string_view claim) const;

  // The whole command line, with the guest's path and its flag in it.
  Strings start;
  bool is_unconfined;
  std::string isolation;
  Strings abilities;
  Strings enforces;
  // The names of all the variables that the command gets.
  Strings variables;
};

}  // namespace sandhost::bundled::command
