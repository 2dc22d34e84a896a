// Matches the arguments of a call with its tool's parameters.
#pragma once

#include <sandhost/tool.hpp>

#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

#include "base/strings.hpp"

namespace sandhost::detail {

// Thrown when arguments do not fit a tool. The message is for the code that made the call.
struct BadToolArguments : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Returns whether `name` may be the name of a tool, or of the kind of a tool's failure.
bool is_tool_identifier(std::string_view name);

// The names of a tool's parameters, by how they take their arguments.
struct ParameterNames {
  explicit ParameterNames(const Tool& tool);

  Strings positional;
  // The parameter that takes any further positional arguments, as a list. It may be empty.
  std::string rest;
  // Every parameter that an argument can name, which includes the positional ones.
  Strings named;
  bool takes_any_name = false;
};

// Returns a tool's signature as Python writes it, such as "(id: int, full: bool = False) -> dict".
std::string signature_of(const Tool& tool);

// Returns the JSON object for a command line, whose words are values and `--NAME=VALUE`. A value is
// text if its parameter takes text, or if it is not JSON. Throws BadToolArguments.
std::string arguments_from_words(const Tool& tool, std::span<const std::string_view> words);

// Checks the names of the arguments, and each type that is a plain one of JSON's. Returns them
// written out anew, so that another parser cannot read them differently. Throws BadToolArguments.
std::string checked_arguments(const Tool& tool, std::string_view json);

}  // namespace sandhost::detail
