// Writes a file so that it appears complete or not at all.
#pragma once

#include <sys/types.h>

#include <string>
#include <string_view>

#include "files/workspace.hpp"
#include "posix/fd.hpp"

namespace sandhost::guest {

// The content goes to a temporary file in the same folder. commit() renames that file into place,
// and the destructor removes it if commit() was not called. The methods throw on failure.
class AtomicFile {
 public:
  // Every temporary file's name starts with this, so that listings can leave the file out.
  static constexpr std::string_view kTemporaryPrefix = ".sandhost-upload-";

  // `shown_path` is the name to use in errors. A `mode` of zero keeps the mode of the file that is
  // replaced.
  AtomicFile(ResolvedPath place, std::string_view shown_path, mode_t mode);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  // Appends `bytes` to the file.
  void write(std::string_view bytes) { write_all(file_.get(), bytes, subject_); }
  // Returns the temporary file's fd, which this object still owns.
  int fd() const { return file_.get(); }
  // Sets the mode and replaces any file of the same name.
  void commit();

 private:
  ResolvedPath place_;
  std::string subject_;
  std::string temporary_name_;
  mode_t mode_;
  Fd file_;
};

}  // namespace sandhost::guest
