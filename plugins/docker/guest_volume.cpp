#include "docker/guest_volume.hpp"

#include "common/archive.hpp"

namespace sandhost::bundled::docker {

bool has_guest(Api& api, const std::string& container, const Patience& patience) {
  return api
      .call({"HEAD", "/containers/" + container + "/archive?path=" + kGuestInContainer}, patience)
      .ok();
}

void write_guest(Api& api, const std::string& container, const Guest& guest,
                 const Patience& patience) {
  // The engine unpacks in order. So the link, which comes last, never leads to half a program, even
  // when two hosts write at once or one dies as it writes.
  const std::string archive = make_archive("ustar", {{container, S_IFREG | 0555, guest.content},
                                                     {kGuestName, S_IFLNK | 0777, container}});
  api.call({"PUT",
            "/containers/" + container + "/archive?path=" + kGuestFolder,
            archive,
            {{"Content-Type", "application/x-tar"}}},
           patience)
      .require("take the guest into the volume " + guest.name);
}

}  // namespace sandhost::bundled::docker
