#include "docker/image_mnt.hpp"

#include "common/archive.hpp"
#include "common/container.hpp"

namespace sandhost::bundled::docker {

// The engine cannot list a folder, so this reads the start of an archive of it.
bool has_files_in_mnt(EngineClient& client, const std::string& container,
                      const Deadline& deadline) {
  constexpr size_t kLongestArchiveOfFolders = 16384;
  HttpResponse response = client.open(
      {"GET", "/containers/" + container + "/archive?path=" + kDataLinkFolder}, deadline);
  const std::string archive = response.read_at_least(kLongestArchiveOfFolders, deadline);
  return response.ok() &&
         (archive.size() >= kLongestArchiveOfFolders || !has_only_folders(archive));
}

}  // namespace sandhost::bundled::docker
