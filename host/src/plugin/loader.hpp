// Loads plugins' shared libraries and checks their options. Every function here may block.
#pragma once

#include <sandhost/plugin.h>

#include <filesystem>
#include <string>

#include "config/config.hpp"

namespace sandhost::detail {

// A plugin's library, which stays loaded until the process ends.
struct LoadedPlugin {
  // A copy of the plugin's table. Fields that the plugin's ABI version lacks are zero.
  sandhost_plugin table;
  std::filesystem::path file;
};

// Loads the plugin `name`, which is an absolute path or the NAME of libsandhost_NAME.so in one of
// `folders` or among the bundled plugins. Throws Error if it is missing or unfit.
LoadedPlugin load_plugin(const std::string& name, const Strings& folders);

// Loads a backend's plugin. Throws an Error that points to the backend's place in the config.
LoadedPlugin load_plugin_of(const BackendConfig& backend, const Config& config);

// Checks a backend's options against its plugin's schema, and returns them as JSON. Throws Error.
std::string check_options(const BackendConfig& backend, const LoadedPlugin& plugin);

// Loads the plugin of each backend that the config lists, and checks its options and images.
void check_plugins(const Config& config, Faults& faults);

}  // namespace sandhost::detail
