// The folder through which a run's code calls its tools. protocol/tool_calls.hpp describes it.
#pragma once

#include <string>

#include "posix/fd.hpp"
#include "protocol/tool_calls.hpp"

namespace sandhost::guest {

// Makes and opens the folder that holds every ToolCallFolder. The result is empty on failure.
Fd open_parent_of_tool_folders();

// Owns one run's folder, and removes it with all that it holds. The code can change the folder, so
// no symlink in it is followed. The constructor and the methods throw std::system_error.
class ToolCallFolder {
 public:
  explicit ToolCallFolder(std::string name);
  ToolCallFolder(const ToolCallFolder&) = delete;
  ToolCallFolder& operator=(const ToolCallFolder&) = delete;
  ~ToolCallFolder();

  std::string path() const;
  void add_files(const protocol::ToolFolder& wanted) const;
  // Makes a new FIFO in place of any of that name, and opens it for reading.
  Fd make_fifo(const std::string& name) const;
  // Opens a FIFO for writing. It must be open for reading already.
  Fd open_for_writing(const std::string& name) const;

 private:
  std::string name_;
  Fd parent_;
  Fd folder_;
};

}  // namespace sandhost::guest
