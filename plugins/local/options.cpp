#include "local/options.hpp"

#include <sandhost/plugin.hpp>

#include <nlohmann/json.hpp>

#include "local/gpus.hpp"

namespace sandhost::bundled::local {

LocalOptions LocalOptions::parse(const sandhost_backend_config& config) {
  const auto options = nlohmann::json::parse(plugin::view(config.options_json));
  LocalOptions parsed{.isolation = options.value("isolation", "auto"),
                      .cgroup = options.value("cgroup", "auto"),
                      .fork = options.value("fork", true),
                      .is_on_disk = options.value("storage", "memory") == "disk",
                      .storage_folder = options.value("storage_folder", ""),
                      .max_landlock_abi = options.value("max_landlock_abi", UINT32_MAX),
                      .python_path = options.value("python_path", Strings()),
                      .hide = options.value("hide", Strings()),
                      .application = options.value("application", Strings()),
                      .show = options.value("show", Strings()),
                      .gpus = find_gpus(options.value("gpu_devices", std::vector<unsigned>())),
                      .programs = plugin::strings(config.programs, config.program_count),
                      .guest = config.guest_path.data,
                      .plugin_folder = config.plugin_folder.data};
  for (const auto& mount : options.value("mounts", nlohmann::json::array())) {
    const std::string source = mount.at("source");
    parsed.mounts.push_back({source, mount.value("target", source)});
  }
  return parsed;
}

}  // namespace sandhost::bundled::local
