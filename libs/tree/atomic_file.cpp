#include "tree/atomic_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <utility>

#include "posix/error.hpp"
#include "posix/portability.hpp"
#include "tree/paths.hpp"

namespace sandhost::tree {

std::string make_temporary_name() {
  static std::atomic<int64_t> next = file_clock_ns();
  return std::string(kTemporaryPrefix) + std::to_string(::getpid()) + "-" + std::to_string(++next);
}

AtomicFile::AtomicFile(int folder, std::string name, std::string subject, Leftovers leftovers)
    : folder_(check(::fcntl(folder, F_DUPFD_CLOEXEC, 0), subject)),
      name_(std::move(name)),
      subject_(std::move(subject)),
      file_(leftovers == Leftovers::avoided ? make_unlinked_file(folder) : Fd()) {
  if (file_) return;
  temporary_name_ = make_temporary_name();
  const int flags = O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC;
  file_ = Fd(check(::openat(folder, temporary_name_.c_str(), flags, 0666), subject_));
}

AtomicFile::~AtomicFile() {
  if (!temporary_name_.empty()) ::unlinkat(folder_.get(), temporary_name_.c_str(), 0);
}

void AtomicFile::set_mode(unsigned mode) {
  // A file system that has no modes, such as FAT, refuses with EPERM.
  if (::fchmod(file_.get(), mode & 0777) < 0 && errno != EPERM) fail(subject_);
}

void AtomicFile::commit() {
  const int folder = folder_.get();
  if (temporary_name_.empty()) {
    if (link_file(file_, folder, name_)) return;
    std::string temporary = make_temporary_name();
    if (errno != EEXIST || !link_file(file_, folder, temporary)) fail(subject_);
    temporary_name_ = std::move(temporary);
  } else {
    // A network file system reports a failed write only when one of the file's fds is closed.
    check(::close(::fcntl(file_.get(), F_DUPFD_CLOEXEC, 0)), subject_);
  }
  check(::renameat(folder, temporary_name_.c_str(), folder, name_.c_str()), subject_);
  temporary_name_.clear();
}

}  // namespace sandhost::tree
