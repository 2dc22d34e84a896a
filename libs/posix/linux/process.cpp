#include "posix/linux/process.hpp"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>

#include "posix/error.hpp"

namespace sandhost::inline posix {

Fd open_pidfd(pid_t pid) {
  return Fd(static_cast<int>(check(::syscall(SYS_pidfd_open, pid, 0), "pidfd_open")));
}

void send_signal(const Fd& pidfd, int signal) {
  ::syscall(SYS_pidfd_send_signal, pidfd.get(), signal, nullptr, 0);
}

void arrange_fds(const std::vector<int>& fds) {
  // Each fd is first copied above the targets, so that placing one cannot overwrite another.
  const int count = static_cast<int>(fds.size());
  std::vector<Fd> copies;
  copies.reserve(fds.size());
  for (const int fd : fds) copies.emplace_back(check(::fcntl(fd, F_DUPFD_CLOEXEC, count), "dup"));
  for (int target = 0; const Fd& fd : copies) check(::dup2(fd.get(), target++), "dup2");
  check(::close_range(static_cast<unsigned>(count), UINT_MAX, CLOSE_RANGE_CLOEXEC), "close_range");
}

}  // namespace sandhost::inline posix
