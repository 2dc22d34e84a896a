#include "docker/guest_volume.hpp"

#include "common/archive.hpp"

namespace sandhost::bundled::docker {

Labels guest_volume_labels() {
  return {{kKindLabel, "guest"}};
}

bool is_guest_volume(const Json& volume) {
  const Labels labels = labels_in(at(volume, "Labels"));
  return labels.contains(kKindLabel) && labels.at(kKindLabel) == "guest";
}

bool has_guest(EngineClient& client, const std::string& container, const Deadline& deadline) {
  return client
      .call({"HEAD", "/containers/" + container + "/archive?path=" + kGuestInContainer}, deadline)
      .ok();
}

void write_guest(EngineClient& client, const std::string& container, const GuestBinary& guest,
                 const Deadline& deadline) {
  // The engine unpacks members in order. The link comes last, so it never leads to half a program,
  // even when two hosts write at once or one dies as it writes.
  const std::string archive = make_archive("ustar", {{container, S_IFREG | 0555, guest.content},
                                                     {kGuestName, S_IFLNK | 0777, container}});
  client
      .call({"PUT",
             "/containers/" + container + "/archive?path=" + kGuestFolder,
             archive,
             {{"Content-Type", "application/x-tar"}}},
            deadline)
      .require("take the guest into the volume " + guest.name);
}

}  // namespace sandhost::bundled::docker
