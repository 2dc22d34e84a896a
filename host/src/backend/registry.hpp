// Loads plugins.
#pragma once

#include <sandhost/plugin.h>

#include <filesystem>

#include "base/strings.hpp"

namespace sandhost::detail {

struct Plugin {
  // Zero past the end of the plugin's own table.
  sandhost_plugin table;
  std::filesystem::path file;
};

// `name` is an absolute path, or NAME for libsandhost_NAME.so. Throws Error.
Plugin load_plugin(const std::string& name, const Strings& folders);

}  // namespace sandhost::detail
