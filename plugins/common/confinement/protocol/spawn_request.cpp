// An encoded request is its options, followed by NUL-terminated strings. The first letter of each
// string says which member it belongs to.
#include "common/confinement/protocol/spawn_request.hpp"

namespace sandhost::bundled::confinement {

std::string SpawnRequest::encode() const {
  std::string bytes(reinterpret_cast<const char*>(&options), sizeof options);
  const auto add = [&](char tag, const Strings& strings) {
    for (const std::string& each : strings) bytes += tag + each + '\0';
  };
  add('w', {workspace});
  add('d', {disk_folder});
  add('p', {program});
  add('a', arguments);
  add('e', environment);
  add('c', {cpu_description});
  add('k', mounts_under_tmp);
  return bytes;
}

SpawnRequest SpawnRequest::decode(std::string_view bytes) {
  SpawnRequest request;
  bytes.copy(reinterpret_cast<char*>(&request.options), sizeof request.options);
  for (const std::string& each : split(bytes.substr(sizeof request.options), '\0')) {
    switch (each[0]) {
      case 'w': request.workspace = each.substr(1); break;
      case 'd': request.disk_folder = each.substr(1); break;
      case 'p': request.program = each.substr(1); break;
      case 'a': request.arguments.push_back(each.substr(1)); break;
      case 'e': request.environment.push_back(each.substr(1)); break;
      case 'c': request.cpu_description = each.substr(1); break;
      default: request.mounts_under_tmp.push_back(each.substr(1));
    }
  }
  return request;
}

}  // namespace sandhost::bundled::confinement
