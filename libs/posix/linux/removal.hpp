// Removes what untrusted code has left in a folder.
#pragma once

#include <string_view>

#include "posix/fd.hpp"

namespace sandhost::inline posix {

// Removes what it can from the open folder `top`, except for its entry `kept`, whatever the depth
// and the modes. It follows no symlink and enters no mount. It changes the modes of folders only,
// because a file may be a hard link to one that must stay as it is.
void empty_folder(const Fd& top, std::string_view kept = {});

}  // namespace sandhost::inline posix
