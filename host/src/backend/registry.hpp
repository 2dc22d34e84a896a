// Finds and loads plugins.
#pragma once

#include <sandhost/plugin.h>

#include <filesystem>

#include "base/words.hpp"

namespace sandhost::detail {

// Both are found from the library's own place, so an installed tree can be moved.
std::filesystem::path bundled_plugin_folder();
std::filesystem::path guest_program();
// Those in `folders` and those that are bundled, in order of name.
Strings plugin_names(Strings folders = {});

struct Plugin {
  // Zero past the end of the plugin's own table.
  sandhost_plugin table;
  std::filesystem::path file;
};

// `name` is an absolute path, or NAME for libsandhost_NAME.so. Both throw Error.
std::filesystem::path find_plugin(const std::string& name, Strings folders);
Plugin load_plugin(const std::string& name, const Strings& folders);

}  // namespace sandhost::detail
