#include "posix/linux/files.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "posix/error.hpp"
#include "posix/files.hpp"

namespace sandhost::inline posix {

// fdopendir would cost four more system calls and a 32 KiB allocation for each folder.
Strings list_folder(int folder) {
  Strings names;
  alignas(dirent64) std::array<char, 8192> records;
  ::lseek(folder, 0, SEEK_SET);
  for (ssize_t filled = 0; (filled = ::getdents64(folder, records.data(), records.size())) > 0;) {
    for (ssize_t offset = 0; offset < filled;) {
      const auto* record = reinterpret_cast<const dirent64*>(records.data() + offset);
      const std::string_view name = record->d_name;
      if (name != "." && name != "..") names.emplace_back(name);
      offset += record->d_reclen;
    }
  }
  std::sort(names.begin(), names.end());
  return names;
}

Strings list_folder(const std::string& path) {
  const Fd folder = open_folder(path);
  return folder ? list_folder(folder.get()) : Strings();
}

bool write_kernel_file(int folder, const std::string& name, std::string_view value) {
  const Fd file(::openat(folder, name.c_str(), O_WRONLY | O_CLOEXEC));
  return file && ::write(file.get(), value.data(), value.size()) >= 0;
}

Fd make_memory_file(const char* name, std::string_view content) {
  Fd file(check(::memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING), "memfd_create"));
  write_all(file.get(), content, name);
  ::lseek(file.get(), 0, SEEK_SET);
  return file;
}

}  // namespace sandhost::inline posix
