// An encoded configuration is a series of NUL-terminated strings. The first letter of each string
// says which member it belongs to.
#include "common/confinement/protocol/helper_config.hpp"

namespace sandhost::bundled::confinement {

std::string HelperConfig::encode() const {
  std::string bytes;
  const auto add = [&](char tag, const std::string& text) { bytes += tag + text + '\0'; };
  add('p', guest);
  add('f', fork_library);
  add('w', workspace);
  add('s', storage);
  add('G', std::to_string(group));
  add('o', owner);
  add('e', etc_manifest);
  for (const std::string& cgroup : cgroups) add('g', cgroup);
  for (const std::string& path : hidden_paths) add('h', path);
  for (const RootEntry& entry : entries) {
    add(static_cast<char>(entry.kind), entry.source);
    add('t', entry.target);
  }
  return bytes;
}

HelperConfig HelperConfig::decode(std::string_view bytes) {
  HelperConfig config;
  for (const std::string& each : split(bytes, '\0')) {
    const std::string text = each.substr(1);
    switch (each[0]) {
      case 'p': config.guest = text; break;
      case 'f': config.fork_library = text; break;
      case 'w': config.workspace = text; break;
      case 's': config.storage = text; break;
      case 'G': config.group = static_cast<unsigned>(to_number(text)); break;
      case 'o': config.owner = text; break;
      case 'e': config.etc_manifest = text; break;
      case 'g': config.cgroups.push_back(text); break;
      case 'h': config.hidden_paths.push_back(text); break;
      case 't': config.entries.back().target = text; break;
      default: config.entries.push_back({static_cast<RootEntry::Kind>(each[0]), text, {}});
    }
  }
  return config;
}

}  // namespace sandhost::bundled::confinement
