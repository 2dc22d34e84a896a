// Lists the plugins that a config can use, as `sandhost plugin list` does.
#pragma once

#include <sandhost/export.h>
#include <sandhost/host.hpp>

#include <string>
#include <vector>

namespace sandhost {

// What list_plugins found out about one plugin.
struct PluginReport {
  std::string name{};
  // The path of the plugin's shared library.
  std::string path{};
  // The version is empty if the plugin cannot be loaded.
  std::string version{};
  // The JSON Schema of the plugin's options. It is empty if the plugin has none.
  std::string options_schema{};
  // The isolation, abilities and extensions depend on the options and on the engine. They are
  // empty if the probe failed.
  std::string isolation{};
  std::vector<std::string> abilities{};
  std::vector<std::string> extensions{};
  // If the plugin could not be loaded or probed, this says why and what to do about it.
  std::string problem{};
};

// Loads every plugin that is bundled, is in the config's `plugin_paths`, or is named there by its
// path. Each is probed with the options of a backend that uses it, which may block but makes no
// sandbox. If `name` is given, only that plugin is reported. Throws Error if the config is not
// valid.
SANDHOST_API std::vector<PluginReport> list_plugins(const HostOptions& options = {},
                                                    const std::string& name = {});

}  // namespace sandhost
