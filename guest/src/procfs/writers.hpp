// Finds the files that the code's processes hold open for writing, or have mapped.
#pragma once

#include "tree/change_tracker.hpp"

namespace sandhost::guest {

tree::Writers find_writers();

}  // namespace sandhost::guest
