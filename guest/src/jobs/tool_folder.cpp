#include "jobs/tool_folder.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <system_error>
#include <utility>

#include "files/tracked_folders.hpp"
#include "files/tree_steps.hpp"
#include "posix/error.hpp"
#include "processes/environment.hpp"
#include "tree/paths.hpp"

namespace sandhost::guest {
namespace {

constexpr const char* kToolFolderSubject = "the folder for calls to tools";
constexpr int kToolFileFlags = O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;

std::string parent_of_tool_folders() {
  return temporary_folder().append("/").append(kToolCallFolder);
}

Fd make_and_open_folder(int parent, const std::string& name) {
  ::mkdirat(parent, name.c_str(), 0700);
  return Fd(::openat(parent, name.c_str(), O_DIRECTORY | kToolFileFlags));
}

}  // namespace

Fd open_parent_of_tool_folders() {
  return make_and_open_folder(AT_FDCWD, parent_of_tool_folders());
}

ToolCallFolder::ToolCallFolder(std::string name)
    : name_(std::move(name)),
      parent_(open_parent_of_tool_folders()),
      folder_(parent_ ? make_and_open_folder(parent_.get(), name_) : Fd()) {
  if (!folder_) fail(kToolFolderSubject);
}

ToolCallFolder::~ToolCallFolder() {
  try {
    TreeRemover remover(parent_.get(), name_, kToolFolderSubject);
    while (remover.step()) {
    }
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
    // The code has changed the folder, and what is left of it goes with the sandbox.
  }
}

std::string ToolCallFolder::path() const {
  return parent_of_tool_folders() + "/" + name_;
}

void ToolCallFolder::add_files(const protocol::ToolFolder& wanted) const {
  const Fd commands = make_and_open_folder(folder_.get(), std::string(protocol::kToolCommands));
  for (const protocol::ToolFile& each : wanted.files) {
    const std::string name = tree::last_name(each.path);
    const Fd& folder = name == each.path ? folder_ : commands;
    const Fd file(
        check(::openat(folder.get(), name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0500),
              kToolFolderSubject));
    write_all(file.get(), each.content, kToolFolderSubject);
  }
}

Fd ToolCallFolder::make_fifo(const std::string& name) const {
  ::unlinkat(folder_.get(), name.c_str(), 0);
  check(::mkfifoat(folder_.get(), name.c_str(), 0600), kToolFolderSubject);
  return Fd(
      check(::openat(folder_.get(), name.c_str(), O_RDONLY | kToolFileFlags), kToolFolderSubject));
}

Fd ToolCallFolder::open_for_writing(const std::string& name) const {
  return Fd(
      check(::openat(folder_.get(), name.c_str(), O_WRONLY | kToolFileFlags), kToolFolderSubject));
}

}  // namespace sandhost::guest
