#include "docker/guest_volume.hpp"

#include <archive.h>
#include <archive_entry.h>

namespace sandhost::bundled::docker {
namespace {

constexpr size_t kRoomForHeaders = 32768;

// The engine unpacks in order. So the link, which comes last, never leads to half a program, even
// when two hosts write at once or one dies as it writes.
std::string archive_of(const Guest& guest, const std::string& unique_name) {
  std::string bytes(guest.content.size() + kRoomForHeaders, '\0');
  size_t used = 0;
  const std::unique_ptr<archive, int (*)(archive*)> writer(archive_write_new(), archive_write_free);
  const std::unique_ptr<archive_entry, void (*)(archive_entry*)> entry(archive_entry_new(),
                                                                       archive_entry_free);
  const auto require = [&](la_ssize_t result) {
    if (result < 0)
      throw std::runtime_error(std::string("cannot pack the guest: ") +
                               archive_error_string(writer.get()));
  };
  require(archive_write_set_format_ustar(writer.get()));
  require(archive_write_open_memory(writer.get(), bytes.data(), bytes.size(), &used));

  archive_entry_set_pathname(entry.get(), unique_name.c_str());
  archive_entry_set_mode(entry.get(), AE_IFREG | 0555);
  archive_entry_set_size(entry.get(), static_cast<la_int64_t>(guest.content.size()));
  require(archive_write_header(writer.get(), entry.get()));
  require(archive_write_data(writer.get(), guest.content.data(), guest.content.size()));

  archive_entry_set_pathname(entry.get(), kGuestName);
  archive_entry_set_mode(entry.get(), AE_IFLNK | 0777);
  archive_entry_set_size(entry.get(), 0);
  archive_entry_set_symlink(entry.get(), unique_name.c_str());
  require(archive_write_header(writer.get(), entry.get()));
  require(archive_write_close(writer.get()));
  bytes.resize(used);
  return bytes;
}

}  // namespace

bool has_guest(Api& api, const std::string& container, const Patience& patience) {
  return api
      .call({"HEAD", "/containers/" + container + "/archive?path=" + kGuestInContainer}, patience)
      .ok();
}

void write_guest(Api& api, const std::string& container, const Guest& guest,
                 const Patience& patience) {
  api.call({"PUT",
            "/containers/" + container + "/archive?path=" + kGuestFolder,
            archive_of(guest, container),
            {{"Content-Type", "application/x-tar"}}},
           patience)
      .require("take the guest into the volume " + guest.name);
}

}  // namespace sandhost::bundled::docker
