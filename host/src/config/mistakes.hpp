// Finds the parts of a config that are valid, but cannot do what their author meant. A host starts
// in spite of them, and `sandhost config check` fails.
#pragma once

#include "config/config.hpp"
#include "document/faults.hpp"

namespace sandhost::detail {

// `config` must have been made from `root`. This looks at files, so it must not run on the loop.
void find_mistakes(const Node& root, const Config& config, Faults& faults);

}  // namespace sandhost::detail
