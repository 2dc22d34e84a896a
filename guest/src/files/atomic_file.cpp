#include "files/atomic_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <utility>

#include <sandhost/error_code.hpp>

#include "base/clock.hpp"
#include "base/error.hpp"
#include "posix/error.hpp"

namespace sandhost::guest {

AtomicFile::AtomicFile(ResolvedPath place, std::string_view shown_path, mode_t mode)
    : place_(std::move(place)), subject_(in_quotes(shown_path)), mode_(mode) {
  struct stat old{};
  if (::fstatat(place_.folder.get(), place_.name.c_str(), &old, AT_SYMLINK_NOFOLLOW) == 0) {
    if (S_ISDIR(old.st_mode)) throw JobError(ErrorCode::is_a_directory, subject_ + " is a folder");
    if (mode_ == 0 && S_ISREG(old.st_mode)) mode_ = old.st_mode & 0777;
  }
  temporary_name_ =
      std::string(kTemporaryPrefix) + std::to_string(Clock::now().time_since_epoch().count());
  file_ = Fd(check(::openat(place_.folder.get(), temporary_name_.c_str(),
                            O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666),
                   subject_));
}

AtomicFile::~AtomicFile() {
  if (file_) ::unlinkat(place_.folder.get(), temporary_name_.c_str(), 0);
}

void AtomicFile::commit() {
  if (mode_ != 0) check(::fchmod(file_.get(), mode_ & 0777), subject_);
  check(::renameat(place_.folder.get(), temporary_name_.c_str(), place_.folder.get(),
                   place_.name.c_str()),
        subject_);
  file_.reset();
}

}  // namespace sandhost::guest
