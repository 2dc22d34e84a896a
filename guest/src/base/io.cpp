#include "base/io.hpp"

#include <fcntl.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstddef>

#include "posix/error.hpp"

namespace sandhost::guest {

std::string_view read_some(Fd& fd) {
  static std::array<char, 65536> scratch;
  if (!fd) return {};
  const ssize_t count = ::read(fd.get(), scratch.data(), scratch.size());
  if (count > 0) return {scratch.data(), static_cast<size_t>(count)};
  if (count == 0 || errno != EAGAIN) fd.reset();
  return {};
}

Fd watch_for_termination() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  ::sigprocmask(SIG_BLOCK, &signals, nullptr);
  return Fd(check(::signalfd(-1, &signals, SFD_CLOEXEC), "signalfd"));
}

Fd take_inherited_fd(int number, std::string_view flag) {
  check(::fcntl(number, F_SETFD, FD_CLOEXEC), flag);
  return Fd(number);
}

}  // namespace sandhost::guest
