#include "signals.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <tuple>

#include "posix/error.hpp"
#include "posix/portability.hpp"

namespace sandhost::cli {
namespace {

// A signal handler can reach only globals. It writes to the pipe to wake poll_or_signal, and may do
// so until the process ends, so the pipe is never closed.
std::atomic<int> stopped_by = 0;
std::atomic<bool> resized = false;
std::array<int, 2> wakeup_pipe{-1, -1};

extern "C" void on_signal(int number) {
  const int saved = errno;
  if (number == SIGWINCH) {
    resized = true;
  } else if (stopped_by.exchange(number) == SIGINT && number == SIGINT) {
    ::_exit(128 + number);
  }
  std::ignore = ::write(wakeup_pipe[1], "!", 1);
  errno = saved;
}

}  // namespace

void catch_signals() {
  if (!open_pipe(wakeup_pipe, O_NONBLOCK)) fail("cannot make a pipe");
  for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGWINCH}) {
    struct sigaction action{};
    ::sigaction(number, nullptr, &action);
    // A process that was started by nohup goes on ignoring SIGHUP.
    if (number == SIGHUP && action.sa_handler == SIG_IGN) continue;
    // Without SA_RESTART, a signal also interrupts a write that is blocked.
    action = {};
    action.sa_handler = on_signal;
    ::sigaction(number, &action, nullptr);
  }
  std::ignore = std::signal(SIGPIPE, SIG_IGN);
}

int stop_signal() {
  return stopped_by;
}

void stop_for_broken_stream() {
  stopped_by = SIGPIPE;
}

bool take_resize() {
  return resized.exchange(false);
}

void poll_or_signal(std::vector<pollfd>& fds, int milliseconds) {
  for (pollfd& each : fds) each.revents = 0;
  fds.push_back({wakeup_pipe[0], POLLIN, 0});
  ::poll(fds.data(), fds.size(), milliseconds);
  std::array<char, 64> discarded{};
  if (fds.back().revents) std::ignore = ::read(wakeup_pipe[0], discarded.data(), discarded.size());
  fds.pop_back();
}

}  // namespace sandhost::cli
