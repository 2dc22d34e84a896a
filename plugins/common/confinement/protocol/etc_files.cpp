#include "common/confinement/protocol/etc_files.hpp"

#include "common/confinement/protocol/users.hpp"
#include "posix/strings.hpp"

namespace sandhost::bundled::confinement {

std::vector<std::pair<std::string, std::string>> own_etc_files() {
  const std::string id = std::to_string(kSandboxId);
  return {{"/etc/passwd", "root:x:0:0::/root:/bin/sh\nsandbox:x:" + id + ":" + id +
                              "::/tmp:/bin/sh\nnobody:x:65534:65534::/nonexistent:/bin/false\n"},
          {"/etc/group", "root:x:0:\nsandbox:x:" + id + ":\nnogroup:x:65534:\n"},
          {"/etc/hosts", "127.0.0.1 localhost sandbox\n::1 localhost\n"},
          {"/etc/hostname", "sandbox\n"},
          {"/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files\n"}};
}

std::string EtcManifest::encode() const {
  std::string text;
  for (const auto& [path, changed] : files)
    text.append(std::to_string(changed)).append(path) += '\n';
  return text;
}

EtcManifest EtcManifest::decode(std::string_view text) {
  EtcManifest manifest;
  for (const std::string& line : split(text, '\n'))
    manifest.files.emplace_back(line.substr(line.find('/')), to_number(line));
  return manifest;
}

}  // namespace sandhost::bundled::confinement
