#include "jobs/caller_path.hpp"

#include <sys/stat.h>

#include <system_error>
#include <utility>

#include "base/error.hpp"

namespace sandhost::guest {
namespace {

bool leads_outside(const PathResolver& workspace, const std::string& path) {
  try {
    workspace.resolve(path, {});
  } catch (const JobError& error) {
    return error.code() == ErrorCode::outside_workspace;
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
    // The path ends within the workspace, and the job will meet the same error.
  }
  return false;
}

}  // namespace

CallerPath::CallerPath(const SandboxState& sandbox, std::string path)
    : sandbox_(sandbox),
      path_(std::move(path)),
      is_outside_(path_.starts_with('/') && leads_outside(sandbox.workspace, path_)) {}

std::string CallerPath::quoted() const {
  return in_quotes(path_);
}

ResolvedPath CallerPath::resolve(PathResolver::Lookup lookup) const {
  ResolvedPath place;
  act([&] { place = resolver().resolve(path_, lookup); });
  return place;
}

Fd CallerPath::open_file() const {
  Fd file;
  act([&] { file = resolver().open_file(path_); });
  return file;
}

Fd CallerPath::open_folder() const {
  Fd folder;
  act([&] { folder = resolver().open_folder(path_); });
  return folder;
}

void CallerPath::act(const std::function<void()>& work) const {
  is_outside_ ? sandbox_.processes.run_restricted(work) : work();
}

bool is_root_folder(const Fd& folder) {
  struct stat own{};
  struct stat root{};
  return ::fstat(folder.get(), &own) == 0 && ::stat("/", &root) == 0 && own.st_dev == root.st_dev &&
         own.st_ino == root.st_ino;
}

}  // namespace sandhost::guest
