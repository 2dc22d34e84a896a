// Finds plugins' files. The plugin called NAME is the file libsandhost_NAME.so. These functions
// read the file system, so they must not run on the loop.
#pragma once

#include <filesystem>
#include <string>

#include "base/strings.hpp"

namespace sandhost::detail {

// Returns the sorted names of the plugins in `folders` and of the bundled plugins.
Strings plugin_names(Strings folders = {});

// Returns the file of the plugin `name`, looking in `folders` before the bundled plugins. An
// absolute path is returned as it is. Throws Error if there is no such plugin.
std::filesystem::path find_plugin(const std::string& name, Strings folders);

}  // namespace sandhost::detail
