// The files that a run needs in order to start: its script, and a cell's standard input.
#pragma once

#include <unistd.h>

#include <string>
#include <utility>

#include "posix/fd.hpp"

namespace sandhost::guest {

// Removes a file when it is destroyed.
class ScratchFile {
 public:
  explicit ScratchFile(std::string path) : path_(std::move(path)) {}
  ScratchFile(const ScratchFile&) = delete;
  ScratchFile& operator=(const ScratchFile&) = delete;
  ~ScratchFile() { ::unlink(path_.c_str()); }

  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

// An empty file that is open for writing. The caller decides whether to remove it.
struct CreatedFile {
  Fd fd;
  std::string path;
};

// Creates the file for a script in `folder`. If `name` is taken, underscores are put before it
// until it is free, so that none of the user's files is overwritten. Throws std::system_error.
CreatedFile create_script_file(const std::string& folder, std::string name);

// Creates a file in `folder` that makes git ignore the scripts whose names begin with
// tree::kScriptPrefix. Throws std::system_error.
CreatedFile create_git_excludes(const std::string& folder);

// Creates a file with a unique name in `folder`, for a cell's standard input. Throws
// std::system_error.
CreatedFile create_input_file(const std::string& folder);

}  // namespace sandhost::guest
