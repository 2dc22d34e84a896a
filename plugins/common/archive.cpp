#include "common/archive.hpp"

#include <archive.h>
#include <archive_entry.h>

#include <memory>
#include <stdexcept>

namespace sandhost::bundled {

std::string make_archive(const char* format, const std::vector<ArchiveMember>& members) {
  std::string bytes;
  const std::unique_ptr<archive, int (*)(archive*)> writer(archive_write_new(), archive_write_free);
  const auto require = [&](la_ssize_t result) {
    if (result < 0)
      throw std::runtime_error(std::string("cannot make an archive: ") +
                               archive_error_string(writer.get()));
  };
  const auto append = [](archive*, void* to, const void* piece, size_t size) {
    static_cast<std::string*>(to)->append(static_cast<const char*>(piece), size);
    return static_cast<la_ssize_t>(size);
  };
  require(archive_write_set_format_by_name(writer.get(), format));
  // Podman stops reading at a tar archive's end, and may then fail to write the padding after it.
  require(archive_write_set_bytes_in_last_block(writer.get(), 1));
  require(archive_write_open(writer.get(), &bytes, nullptr, append, nullptr));
  for (const ArchiveMember& member : members) {
    const std::unique_ptr<archive_entry, void (*)(archive_entry*)> entry(archive_entry_new(),
                                                                         archive_entry_free);
    const bool is_link = S_ISLNK(member.mode);
    archive_entry_set_pathname(entry.get(), member.name.c_str());
    archive_entry_set_mode(entry.get(), member.mode);
    archive_entry_set_uid(entry.get(), member.owner);
    archive_entry_set_gid(entry.get(), member.owner);
    archive_entry_set_nlink(entry.get(), 1);
    archive_entry_set_size(entry.get(), is_link ? 0 : std::ssize(member.content));
    if (is_link) archive_entry_set_symlink(entry.get(), std::string(member.content).c_str());
    require(archive_write_header(writer.get(), entry.get()));
    if (!is_link)
      require(archive_write_data(writer.get(), member.content.data(), member.content.size()));
  }
  require(archive_write_close(writer.get()));
  return bytes;
}

bool has_only_folders(std::string_view tar) {
  const std::unique_ptr<archive, int (*)(archive*)> reader(archive_read_new(), archive_read_free);
  archive_read_support_format_tar(reader.get());
  int status = archive_read_open_memory(reader.get(), tar.data(), tar.size());
  for (archive_entry* entry = nullptr; status == ARCHIVE_OK;) {
    status = archive_read_next_header(reader.get(), &entry);
    if (status == ARCHIVE_OK && archive_entry_filetype(entry) != AE_IFDIR) return false;
  }
  return status == ARCHIVE_EOF;
}

}  // namespace sandhost::bundled
