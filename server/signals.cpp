#include "signals.hpp"

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <ctime>
#include <thread>

namespace sandhost::server {
namespace {

// This covers the two seconds that the last responses get, and leaves time to write out the log.
constexpr std::chrono::seconds kExitTimeout{5};

sigset_t handled_signals() {
  sigset_t signals;
  ::sigemptyset(&signals);
  for (const int number : {SIGHUP, SIGINT, SIGTERM, SIGPIPE}) ::sigaddset(&signals, number);
  return signals;
}

}  // namespace

void block_signals() {
  const sigset_t signals = handled_signals();
  ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

int wait_for_signal(std::chrono::milliseconds timeout) {
  const sigset_t signals = handled_signals();
  const timespec time{timeout.count() / 1000, timeout.count() % 1000 * 1'000'000};
  return std::max(::sigtimedwait(&signals, nullptr, &time), 0);
}

bool is_stop_signal_pending() {
  sigset_t pending;
  ::sigpending(&pending);
  return ::sigismember(&pending, SIGINT) == 1 || ::sigismember(&pending, SIGTERM) == 1;
}

void set_exit_deadline(int status) {
  std::thread([status] {
    std::this_thread::sleep_for(kExitTimeout);
    std::_Exit(status);
  }).detach();
}

}  // namespace sandhost::server
