#include "common/confinement/helper/namespaces.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <exception>
#include <string>

#include "common/confinement/protocol/messages.hpp"
#include "common/confinement/spawn/restrictions.hpp"
#include "posix/error.hpp"
#include "posix/files.hpp"
#include "posix/linux/files.hpp"
#include "posix/strings.hpp"

namespace sandhost::bundled::confinement {
namespace {

pid_t check_clone(long pid, bool has_namespaces) {
  if (pid >= 0) return static_cast<pid_t>(pid);
  const int number = errno;
  if (!has_namespaces || number == EAGAIN || number == ENOMEM) fail("fork");
  throw NamespacesDenied(std::string("cannot make a user namespace: ") + std::strerror(number));
}

}  // namespace

pid_t fork_into_namespaces(int namespaces) {
  return check_clone(::syscall(SYS_clone, namespaces | SIGCHLD, 0, 0, 0, 0), namespaces != 0);
}

void map_every_user(pid_t child) {
  for (const std::string map : {"/uid_map", "/gid_map"}) {
    std::string identity;
    for (const std::string& line : split(read_file("/proc/self" + map), '\n')) {
      const Strings fields = split(line, ' ');
      identity += fields.at(0) + " " + fields.at(0) + " " + fields.at(2) + "\n";
    }
    if (!write_kernel_file(AT_FDCWD, "/proc/" + std::to_string(child) + map, identity)) {
      throw NamespacesDenied(std::string("cannot map users: ") + std::strerror(errno));
    }
  }
}

void require_nesting() {
  struct Ids {
    unsigned user = ::geteuid();
    unsigned group = ::getegid();
  } ids;
  const auto probe = [](void* outer) {
    try {
      map_own_user(static_cast<Ids*>(outer)->user, static_cast<Ids*>(outer)->group);
      return ::unshare(CLONE_NEWUTS);
    } catch (const std::exception&) {
      return 1;
    }
  };
  // The child borrows this process's memory, which is quicker than copying it.
  alignas(16) std::array<char, size_t{64} << 10> stack;
  const pid_t child = check_clone(::clone(probe, stack.data() + stack.size(),
                                          CLONE_NEWUSER | CLONE_VM | CLONE_VFORK | SIGCHLD, &ids),
                                  true);
  int status = 0;
  ::waitpid(child, &status, 0);
  if (status != 0) throw NamespacesDenied("a user namespace gives no capabilities here");
}

}  // namespace sandhost::bundled::confinement
