// Writes a file so that it appears complete or not at all.
#pragma once

#include <string>
#include <string_view>

#include "posix/fd.hpp"

namespace sandhost::tree {

// The content goes to a temporary file in the same folder. commit() puts that file in place, and
// the destructor removes it if commit() was not called. The methods throw std::system_error.
class AtomicFile {
 public:
  // Says what a killed process leaves. In a sandbox, which ends with it, that does not matter.
  enum class Leftovers : bool { allowed, avoided };

  // `subject` begins the message of each exception. The caller keeps `folder`.
  AtomicFile(int folder, std::string name, std::string subject, Leftovers leftovers);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  // Appends `bytes` to the file.
  void write(std::string_view bytes) { write_all(file_.get(), bytes, subject_); }
  // Sets the permissions. The setuid, setgid and sticky bits are ignored.
  void set_mode(unsigned mode);
  // Returns the file's fd, which is open for reading too, and stays open after commit().
  int fd() const { return file_.get(); }
  // Replaces whatever has the file's name, unless that is a folder. A symlink is not followed.
  void commit();

 private:
  Fd folder_;
  std::string name_;
  std::string subject_;
  // This is empty while the file has no name, and after commit().
  std::string temporary_name_;
  Fd file_;
};

// Returns a name for a temporary file, which no other call in any process returns.
std::string make_temporary_name();

}  // namespace sandhost::tree
