#include "client/settings.hpp"

#include <sandhost/plugin.hpp>

#include <nlohmann/json.hpp>

#include "client/gpus.hpp"

namespace sandhost::bundled::local {

Settings::Settings(const sandhost_backend_config& config)
    : programs(plugin::strings(config.programs, config.program_count)),
      guest(plugin::view(config.guest_path)),
      plugin_folder(plugin::view(config.plugin_folder)) {
  const auto options = nlohmann::json::parse(plugin::view(config.options_json));
  isolation = options.value("isolation", "auto");
  cgroup = options.value("cgroup", "auto");
  fork = options.value("fork", true);
  max_landlock_abi = options.value("max_landlock_abi", UINT32_MAX);
  gpus = find_gpus(options.value("gpu_devices", std::vector<unsigned>()));
  python_path = options.value("python_path", Strings());
  for (const auto& mount : options.value("mounts", nlohmann::json::array())) {
    const std::string source = mount.at("source");
    mounts.push_back({Exposure::Way::bind, source, mount.value("target", source)});
  }
}

}  // namespace sandhost::bundled::local
