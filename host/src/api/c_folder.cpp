// Implements the folders of <sandhost/sandhost.h>.
#include <sandhost/sandhost.h>

#include <cstring>

#include "api/c_guards.hpp"
#include "description/c_api_json.hpp"
#include "folder/folder_sync.hpp"

using sandhost::detail::FolderSync;
using sandhost::detail::or_else;
using sandhost::detail::or_report;

// NOLINTNEXTLINE(readability-identifier-naming)
struct sandhost_folder {
  FolderSync sync;
};

sandhost_folder* sandhost_folder_open(const char* path, int dry_run, char** error) {
  return or_report<sandhost_folder*>(nullptr, error,
                                     [&] { return new sandhost_folder{{path, dry_run != 0}}; });
}

void sandhost_folder_free(sandhost_folder* folder) {
  delete folder;
}

void sandhost_folder_begin(sandhost_folder* folder, int direction) {
  folder->sync.begin(direction == SANDHOST_COPY_IN ? FolderSync::Direction::in
                                                   : FolderSync::Direction::out);
}

int sandhost_folder_next_round(sandhost_folder* folder, char** error) {
  return or_report(-1, error, [&] { return folder->sync.next_round() ? 1 : 0; });
}

int sandhost_folder_read(sandhost_folder* folder, sandhost_bytes* piece, char** error) {
  return or_report(-1, error, [&] {
    const std::string_view bytes = folder->sync.read();
    *piece = {bytes.data(), bytes.size()};
    return bytes.empty() ? 0 : 1;
  });
}

int sandhost_folder_write(sandhost_folder* folder, const char* data, size_t length, char** error) {
  return or_report(-1, error, [&] {
    folder->sync.write({data, length});
    return 0;
  });
}

int sandhost_folder_end_round(sandhost_folder* folder, char** error) {
  return or_report(-1, error, [&] {
    folder->sync.end_round();
    return 0;
  });
}

char* sandhost_folder_report(sandhost_folder* folder) {
  return or_else<char*>(nullptr, [&] {
    return ::strdup(sandhost::detail::sync_report_to_json(folder->sync.take_report()).c_str());
  });
}
