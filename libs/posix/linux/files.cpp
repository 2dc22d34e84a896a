#include "posix/linux/files.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "posix/error.hpp"

namespace sandhost::inline posix {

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
