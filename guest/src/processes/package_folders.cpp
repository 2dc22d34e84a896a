#include "processes/package_folders.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <string>
#include <string_view>
#include <tuple>

#include "embedded_drivers.hpp"
#include "files/tracked_folders.hpp"
#include "posix/fd.hpp"
#include "processes/environment.hpp"
#include "tree/paths.hpp"

namespace sandhost::guest {
namespace {

// `name` ends with "=".
void prepend_folder(Strings& environment, const std::string& name, const std::string& folder) {
  const std::string rest = value_in(environment, name);
  if (contains(":" + rest + ":", ":" + folder + ":")) return;
  environment = merge_environment(environment, {name + folder + (rest.empty() ? "" : ":") + rest});
}

// Returns the folder above the first `bin` in `search_path` that has a python3.
std::string python_prefix(const std::string& search_path) {
  for (const std::string& folder : split(search_path, ':')) {
    if (::access((folder + "/python3").c_str(), X_OK) == 0) return tree::parent_path(folder);
  }
  return {};
}

// Makes the file and its folder, unless they exist.
void add_hook_file(const std::string& path, std::string_view content) {
  ::mkdir(tree::parent_path(path).c_str(), 0755);
  const Fd file(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644));
  std::ignore = ::write(file.get(), content.data(), content.size());
}

}  // namespace

void set_up_package_folders(const GuestOptions& options, Strings& environment) {
  // This PATH is known to need nothing more, so a copy of a paused sandbox does not search it
  // again.
  static std::string settled_path;
  const std::string path = value_in(environment, "PATH=");
  if (!path.empty() && path == settled_path) return;
  const std::string prefix = python_prefix(path);
  prepend_folder(environment, "PATH=", package_folder() + "/bin");
  // pip never leaves a venv, and it cannot tell that Landlock denies what the modes allow.
  const bool needs_hook = ::access((prefix + "/lib").c_str(), W_OK) == 0
                              ? options.landlock_fd >= 0
                              : ::access((prefix + "/pyvenv.cfg").c_str(), F_OK) == 0;
  if (!needs_hook) {
    settled_path = value_in(environment, "PATH=");
    return;
  }
  const std::string folder = temporary_folder().append("/").append(kSiteHookFolder);
  add_hook_file(folder + "/sitecustomize.py", kSiteHook);
  // Compiling the hook would add a tenth to Python's start.
  add_hook_file((folder + "/").append(kSiteHookCachePath), kSiteHookCache);
  environment = merge_environment(environment, {"SANDHOST_PYTHON_PREFIX=" + prefix});
  prepend_folder(environment, "PYTHONPATH=", folder);
}

}  // namespace sandhost::guest
