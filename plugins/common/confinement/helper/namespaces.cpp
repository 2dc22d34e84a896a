#include "common/confinement/helper/namespaces.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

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

pid_t fork_into_namespaces(int namespaces) {
  const long pid = ::syscall(SYS_clone, namespaces | SIGCHLD, 0, 0, 0, 0);
  if (pid >= 0) return static_cast<pid_t>(pid);
  const int number = errno;
  if (namespaces == 0 || number == EAGAIN || number == ENOMEM) fail("fork");
  throw NamespacesDenied(std::string("cannot make a user namespace: ") + std::strerror(number));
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

pid_t start_nesting_probe() {
  const unsigned uid = ::geteuid();
  const unsigned gid = ::getegid();
  const pid_t probe = fork_into_namespaces(CLONE_NEWUSER);
  if (probe != 0) return probe;
  try {
    map_own_user(uid, gid);
    ::_exit(::unshare(CLONE_NEWUTS) == 0 ? 0 : 1);
  } catch (const std::exception&) {
    ::_exit(1);
  }
}

}  // namespace sandhost::bundled::confinement
