// Converts a policy to the JSON that is given to a backend that enforces policies itself.
#pragma once

#include <string>

#include "document/document.hpp"

namespace sandhost::detail {

// Returns the JSON for a gateway. `checked` is what apply_schema returned for `document`. The
// result spells out each default that differs from a gateway's, and gives a middleware's settings
// the types with which they were written.
std::string native_policy(const Node& document, const std::string& checked);

}  // namespace sandhost::detail
