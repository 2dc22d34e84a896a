#include "files/path_resolver.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>
#include <vector>

#include <sandhost/error_code.hpp>

#include "base/error.hpp"
#include "posix/error.hpp"
#include "posix/files.hpp"
#include "posix/portability.hpp"
#include "protocol/protocol.hpp"

namespace sandhost::guest {
namespace {

constexpr int kMaxLinks = 40;
// Most backends make this a symlink to the workspace.
constexpr const char* kDataAlias = "/mnt/data";

[[noreturn]] void throw_outside_workspace(std::string_view path) {
  throw JobError(ErrorCode::outside_workspace,
                 in_quotes(path) + " leads outside the working folder");
}

[[noreturn]] void throw_only_for_code(std::string_view path, const std::string& folder) {
  throw JobError(ErrorCode::outside_workspace,
                 in_quotes(path) + " leads into /" + folder + ", which only code can use");
}

void make_folder_if_missing(int parent, const std::string& name, const std::string& subject) {
  // A folder that exists may lie where mkdir is refused for another reason.
  if (::faccessat(parent, name.c_str(), F_OK, 0) == 0) return;
  if (::mkdirat(parent, name.c_str(), 0777) < 0 && errno != EEXIST) fail(subject);
}

}  // namespace

// Landlock may forbid reading the root, which needs only to be searched.
PathResolver::PathResolver(std::string path)
    : path_(std::move(path)),
      top_(check(::open(path_.c_str(), (is_root() ? O_PATH : O_RDONLY) | O_DIRECTORY | O_CLOEXEC),
                 path_)) {}

Fd PathResolver::top() const {
  return Fd(::fcntl(top_.get(), F_DUPFD_CLOEXEC, 0));
}

Strings PathResolver::reversed_parts(std::string_view target, std::string_view asked) const {
  if (target.starts_with('/') && !is_root()) {
    const bool is_by_alias = is_within(target, kDataAlias) && real_path(kDataAlias) == path_;
    const std::string_view top = is_by_alias ? kDataAlias : std::string_view(path_);
    if (!is_within(target, top)) throw_outside_workspace(asked);
    target.remove_prefix(top.size());
  }
  Strings parts = split(target, '/');
  std::erase(parts, ".");
  std::reverse(parts.begin(), parts.end());
  return parts;
}

// The path is resolved one part at a time, because gVisor and older kernels lack openat2's
// RESOLVE_BENEATH.
ResolvedPath PathResolver::resolve(std::string_view path, Lookup lookup) const {
  const std::string subject = in_quotes(path);
  std::vector<Fd> open_folders;
  open_folders.push_back(top());
  Strings rest = reversed_parts(path, path);
  for (int links = 0; !rest.empty();) {
    std::string name = std::move(rest.back());
    rest.pop_back();
    if (name == "..") {
      if (open_folders.size() == 1 && !is_root()) throw_outside_workspace(path);
      if (open_folders.size() > 1) open_folders.pop_back();
      continue;
    }
    if (is_root() && open_folders.size() == 1 && is_forbidden_in_root(name))
      throw_only_for_code(path, name);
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
      if (lookup.make_parents) make_folder_if_missing(here, name, subject);
      const int flags = O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;
      open_folders.emplace_back(check(::openat(here, name.c_str(), flags), subject));
    }
  }
  return {std::move(open_folders.back()), "."};
}

Fd PathResolver::open_file(std::string_view path) const {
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

Fd PathResolver::open_folder(std::string_view path) const {
  const ResolvedPath place = resolve(path, {});
  return Fd(check(open_subfolder(place.folder.get(), place.name).release(), in_quotes(path)));
}

}  // namespace sandhost::guest
