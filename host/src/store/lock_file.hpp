// The locks by which hosts share a store.
#pragma once

#include <cstdint>
#include <string>

#include "posix/fd.hpp"

namespace sandhost::detail {

// A file with two locks, which the system frees if this process dies. They exclude other objects
// in this process too, and a forked child does not keep them. Methods throw std::system_error.
class LockFile {
 public:
  enum class Lock : uint8_t {
    owner,
    // A host holds this while it waits to be the owner. That tells the owner to let go, and keeps
    // it from taking the lock again first.
    queue,
  };

  // Makes the file if it does not exist.
  explicit LockFile(std::string path);
  LockFile(const LockFile&) = delete;
  LockFile& operator=(const LockFile&) = delete;
  ~LockFile();

  bool try_lock(Lock lock);
  void wait_for(Lock lock);
  void unlock(Lock lock);
  bool is_held_elsewhere(Lock lock) const;

  // Returns whether `path` still names this file.
  bool is_at(const std::string& path) const;

  // The file may hold a short text.
  std::string read() const;
  void write(std::string_view text);
  void resize(size_t bytes);
  void flush();

 private:
  const std::string path_;
  Fd file_;
};

// Returns whether the file at `path` exists, and some LockFile is its owner.
bool has_owner(const std::string& path);

}  // namespace sandhost::detail
