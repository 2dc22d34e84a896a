#include "docker/disk_volumes.hpp"

#include <array>
#include <vector>

#include "common/archive.hpp"

namespace sandhost::bundled::docker {
namespace {

constexpr std::array kFoldersOnDisk{"workspace", "tmp"};

}  // namespace

void add_disk_volumes(Json& request, bool is_podman) {
  for (const std::string name : kFoldersOnDisk) {
    if (is_podman) {
      request["Volumes"]["/" + name] = Json::object();
    } else {
      request["HostConfig"]["Mounts"].push_back(
          {{"Type", "volume"},
           {"Target", "/" + name},
           {"VolumeOptions", {{"NoCopy", true}, {"Labels", at(request, "Labels")}}}});
    }
  }
}

void hand_over_volumes(EngineClient& client, const std::string& container, unsigned user,
                       const Deadline& deadline) {
  std::vector<ArchiveMember> members;
  for (const char* name : kFoldersOnDisk) {
    // Podman gives a new volume the content and the owner of the container's folder, whatever it is
    // asked. A file takes the place of the image's folder first, so that the new one is empty.
    if (client.is_podman()) members.push_back({name, S_IFREG | 0600, {}, user});
    members.push_back({name, S_IFDIR | 0755, {}, user});
  }
  // The ustar format has no room for a large user id.
  const std::string archive = make_archive("paxr", members);
  client
      .call({"PUT",
             "/containers/" + container + "/archive?path=/",
             archive,
             {{"Content-Type", "application/x-tar"}}},
            deadline)
      .require("give a sandbox's volumes to its user");
}

}  // namespace sandhost::bundled::docker
