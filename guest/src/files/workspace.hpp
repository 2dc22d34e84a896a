#pragma once

#include <sys/types.h>

#include "base/os.hpp"

namespace sandhost::guest {

// A name in an open folder.
struct Location {
  Fd folder;
  std::string name;
};

// The working folder. No path given to it can lead outside, through symlinks or otherwise.
class Workspace {
 public:
  explicit Workspace(std::string path);

  struct Lookup {
    bool make_parents = false;
    bool follow_last = true;
  };
  Location resolve(std::string_view path, Lookup lookup) const;
  Fd open_file(std::string_view path) const;
  Fd open_folder(std::string_view path) const;

  // Never throws, whatever the code has done to the folder.
  Fd root() const;
  const std::string& path() const { return path_; }

 private:
  // The parts of `target`, last first. An absolute one must lie under the workspace.
  Strings reversed_parts(std::string_view target, std::string_view asked) const;

  std::string path_;
  Fd root_;
};

// Empty if `name` is not a symlink.
std::string read_link(int folder, const std::string& name);

// A file that appears, whole, on commit, or not at all.
class NewFile {
 public:
  static constexpr std::string_view kPrefix = ".sandhost-upload-";

  // A zero mode keeps that of the file it replaces.
  NewFile(Location place, std::string_view shown_path, mode_t mode);
  NewFile(const NewFile&) = delete;
  NewFile& operator=(const NewFile&) = delete;
  ~NewFile();

  void write(std::string_view bytes) { write_all(*file_, bytes, subject_); }
  int fd() const { return *file_; }
  void commit();

 private:
  Location place_;
  std::string subject_;
  std::string temporary_name_;
  mode_t mode_;
  Fd file_;
};

}  // namespace sandhost::guest
