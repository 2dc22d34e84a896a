#include "store/lock_file.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <mutex>
#include <set>

#include "posix/error.hpp"
#include "posix/portability.hpp"
#include "store/store_files.hpp"

namespace sandhost::detail {
namespace {

// A lock lasts while any process has its file open. A worker that the embedder has forked would
// thus keep the sessions of a killed host from every other, so each child closes these files.
class OpenLockFiles {
 public:
  static OpenLockFiles& get() {
    // The object is never destroyed, because an abandoned job may use it while the process exits.
    static auto* const files = new OpenLockFiles();
    return *files;
  }

  void add(Fd* file) {
    const std::scoped_lock lock(mutex_);
    files_.insert(file);
  }

  void remove(Fd* file) {
    const std::scoped_lock lock(mutex_);
    files_.erase(file);
  }

 private:
  OpenLockFiles() {
    ::pthread_atfork([] { get().mutex_.lock(); }, [] { get().mutex_.unlock(); },
                     [] {
                       for (Fd* file : get().files_) file->reset();
                       get().mutex_.unlock();
                     });
  }

  std::mutex mutex_;
  std::set<Fd*> files_;
};

}  // namespace

LockFile::LockFile(std::string path)
    : path_(std::move(path)), file_(open_private(path_, O_RDWR | O_CREAT)) {
  OpenLockFiles::get().add(&file_);
}

// The locks are freed explicitly, because a child that is about to call exec may have the file.
LockFile::~LockFile() {
  unlock(Lock::owner);
  unlock(Lock::queue);
  OpenLockFiles::get().remove(&file_);
}

bool LockFile::try_lock(Lock lock) {
  if (lock_byte(file_.get(), static_cast<off_t>(lock), ByteLock::try_to_take)) return true;
  if (errno != EAGAIN && errno != EACCES) fail(path_);
  return false;
}

void LockFile::wait_for(Lock lock) {
  if (!lock_byte(file_.get(), static_cast<off_t>(lock), ByteLock::wait_to_take)) fail(path_);
}

void LockFile::unlock(Lock lock) {
  lock_byte(file_.get(), static_cast<off_t>(lock), ByteLock::release);
}

bool LockFile::is_held_elsewhere(Lock lock) const {
  return is_byte_locked(file_.get(), static_cast<off_t>(lock));
}

bool LockFile::is_at(const std::string& path) const {
  struct stat own{};
  struct stat named{};
  return ::fstat(file_.get(), &own) == 0 && ::stat(path.c_str(), &named) == 0 &&
         own.st_dev == named.st_dev && own.st_ino == named.st_ino;
}

std::string LockFile::read() const {
  std::array<char, 1024> text{};
  const ssize_t count = check(::pread(file_.get(), text.data(), text.size(), 0), path_);
  return {text.data(), static_cast<size_t>(count)};
}

// The old text is overwritten before it is cut, which needs no room on a full disk.
void LockFile::write(std::string_view text) {
  check(::pwrite(file_.get(), text.data(), text.size(), 0), path_);
  resize(text.size());
}

void LockFile::resize(size_t bytes) {
  check(::ftruncate(file_.get(), static_cast<off_t>(bytes)), path_);
}

void LockFile::flush() {
  check(::fsync(file_.get()), path_);
}

bool has_owner(const std::string& path) {
  return age_of(path) && LockFile(path).is_held_elsewhere(LockFile::Lock::owner);
}

}  // namespace sandhost::detail
