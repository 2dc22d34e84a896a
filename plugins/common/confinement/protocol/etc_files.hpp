// What the plugin and the helper both need to know about a sandbox's /etc.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace sandhost::bundled::confinement {

// Returns the path and content of each file that describes the sandbox, and not the machine.
std::vector<std::pair<std::string, std::string>> own_etc_files();

// Lists the files of the machine's /etc that a sandbox without namespaces may read. Each path comes
// with the time of the file's last change, and a file that has changed since is denied.
struct EtcManifest {
  // Converts the manifest to and from the content of a file.
  std::string encode() const;
  static EtcManifest decode(std::string_view text);

  std::vector<std::pair<std::string, uint64_t>> files;
};

}  // namespace sandhost::bundled::confinement
