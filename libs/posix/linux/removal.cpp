#include "posix/linux/removal.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <string>
#include <utility>

#include "posix/linux/procfs.hpp"
#include "posix/portability.hpp"
#include "posix/strings.hpp"

namespace sandhost::inline posix {
namespace {

// Removes the files in `folder`, moves its subfolders up into `top`, and adds their new names to
// `pending`. A mount point can be neither moved nor removed, so nothing on another mount is
// reached.
void empty_into(const Fd& top, const Fd& folder, std::string_view kept, Strings& pending) {
  for (const std::string& name : list_folder(folder.get())) {
    if (name == kept || ::unlinkat(folder.get(), name.c_str(), 0) == 0) continue;
    const Fd child(
        ::openat(folder.get(), name.c_str(), O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
    struct statx status{};
    if (::statx(child.get(), "", AT_EMPTY_PATH, STATX_INO, &status) < 0 ||
        (status.stx_attributes & STATX_ATTR_MOUNT_ROOT)) {
      continue;
    }
    ::chmod(fd_path(child.get()).c_str(), 0700);
    const std::string new_name = std::to_string(status.stx_ino);
    if (::renameat(folder.get(), name.c_str(), top.get(), new_name.c_str()) == 0)
      pending.push_back(new_name);
  }
}

}  // namespace

// Folders are moved up and not descended into, so that no depth runs out of fds or stack.
void empty_folder(const Fd& top, std::string_view kept) {
  Strings pending;
  empty_into(top, top, kept, pending);
  while (!pending.empty()) {
    const std::string name = std::move(pending.back());
    pending.pop_back();
    empty_into(top, open_subfolder(top.get(), name), {}, pending);
    ::unlinkat(top.get(), name.c_str(), AT_REMOVEDIR);
  }
}

}  // namespace sandhost::inline posix
