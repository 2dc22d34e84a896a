// Expands ${NAME} and ${NAME:-default} in the values of a config's files.
#pragma once

#include <string_view>

#include "document/document.hpp"
#include "document/faults.hpp"

namespace sandhost::detail {

// Returns whether `name` is made of letters, digits and underscores, and is not empty.
bool is_variable_name(std::string_view name);

// Replaces the variables in every scalar under `root` that comes from a file. A variable's text is
// neither parsed nor expanded again. A scalar that cannot be expanded is discarded, with a fault.
void expand_variables(Node& root, Faults& faults);

}  // namespace sandhost::detail
