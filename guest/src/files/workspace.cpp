#include "files/workspace.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <utility>
#include <vector>

#include <sandhost/error_code.hpp>

#include "base/error.hpp"
#include "base/io.hpp"
#include "posix/error.hpp"
#include "posix/files.hpp"
#include "protocol/protocol.hpp"

namespace sandhost::guest {
namespace {

constexpr int kMaxLinks = 40;

[[noreturn]] void throw_outside_workspace(std::string_view path) {
  throw JobError(ErrorCode::outside_workspace,
                 in_quotes(path) + " leads outside the working folder");
}

}  // namespace

Workspace::Workspace(std::string path)
    : path_(std::move(path)),
      root_(check(::open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC), path_)) {}

Fd Workspace::root() const {
  return Fd(::fcntl(root_.get(), F_DUPFD_CLOEXEC, 0));
}

Strings Workspace::reversed_parts(std::string_view target, std::string_view asked) const {
  if (target.starts_with('/')) {
    if (target != path_ && !target.starts_with(path_ + "/")) throw_outside_workspace(asked);
    target.remove_prefix(path_.size());
  }
  Strings parts = split(target, '/');
  std::erase(parts, ".");
  std::reverse(parts.begin(), parts.end());
  return parts;
}

// The path is resolved one part at a time, because gVisor and older kernels lack openat2's
// RESOLVE_BENEATH.
ResolvedPath Workspace::resolve(std::string_view path, Lookup lookup) const {
  const std::string subject = in_quotes(path);
  std::vector<Fd> open_folders;
  open_folders.push_back(root());
  Strings rest = reversed_parts(path, path);
  for (int links = 0; !rest.empty();) {
    std::string name = std::move(rest.back());
    rest.pop_back();
    if (name == "..") {
      if (open_folders.size() == 1) throw_outside_workspace(path);
      open_folders.pop_back();
      continue;
    }
    const int here = open_folders.back().get();
    const std::string target = rest.empty() && !lookup.follow_last ? "" : read_link(here, name);
    if (!target.empty()) {
      if (++links > kMaxLinks)
        throw JobError(ErrorCode::io_error, subject + ": too many symbolic links");
      const Strings more = reversed_parts(target, path);
      rest.insert(rest.end(), more.begin(), more.end());
      if (target.starts_with('/')) open_folders.resize(1);
    } else if (rest.empty()) {
      return {std::move(open_folders.back()), std::move(name)};
    } else {
      if (open_folders.size() >= protocol::kMaxPathDepth)
        throw JobError(ErrorCode::io_error, subject + ": too deep");
      if (lookup.make_parents && ::mkdirat(here, name.c_str(), 0777) < 0 && errno != EEXIST) {
        fail(subject);
      }
      open_folders.emplace_back(check(open_subfolder(here, name).release(), subject));
    }
  }
  return {std::move(open_folders.back()), "."};
}

Fd Workspace::open_file(std::string_view path) const {
  const ResolvedPath place = resolve(path, {});
  const int flags = O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;
  Fd file(check(::openat(place.folder.get(), place.name.c_str(), flags), in_quotes(path)));
  struct stat status{};
  check(::fstat(file.get(), &status), in_quotes(path));
  if (S_ISDIR(status.st_mode))
    throw JobError(ErrorCode::is_a_directory, in_quotes(path) + " is a folder");
  if (!S_ISREG(status.st_mode))
    throw JobError(ErrorCode::io_error, in_quotes(path) + " is not a regular file");
  return file;
}

Fd Workspace::open_folder(std::string_view path) const {
  const ResolvedPath place = resolve(path, {});
  return Fd(check(open_subfolder(place.folder.get(), place.name).release(), in_quotes(path)));
}

}  // namespace sandhost::guest
