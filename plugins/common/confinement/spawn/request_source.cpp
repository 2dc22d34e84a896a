#include "common/confinement/spawn/request_source.hpp"

#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <utility>

#include "common/confinement/protocol/messages.hpp"
#include "seccomp/size_calls.hpp"

namespace sandhost::bundled::confinement {
namespace {

constexpr int kCopyIdleMs = 5000;

// Returns whether a request has come within `timeout_ms`, on a socket that is still open.
bool has_request(int timeout_ms) {
  pollfd requests{kRequestFd, POLLIN | POLLRDHUP, 0};
  return ::poll(&requests, 1, timeout_ms) > 0 && requests.revents == POLLIN;
}

}  // namespace

std::optional<SocketMessage> RequestSource::next() {
  if (!is_copy_ && std::exchange(has_served_, true)) add_copy_if_behind();
  if (is_copy_) return next_for_copy();
  return receive_message(kRequestFd, *buffer_);
}

void RequestSource::add_copy_if_behind() {
  if (!has_request(0)) return;
  std::erase_if(copies_, [](pid_t copy) { return ::kill(copy, 0) < 0; });
  const cpu_set_t cpus = seccomp::real_affinity();
  if (std::ssize(copies_) + 1 >= CPU_COUNT(&cpus)) return;
  const pid_t first = ::getpid();
  const pid_t copy = ::fork();
  if (copy > 0) copies_.push_back(copy);
  if (copy != 0) return;
  is_copy_ = true;
  // The plugin learns of the first server's death only once nothing holds the socket.
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (::getppid() != first) ::_exit(0);
}

SocketMessage RequestSource::next_for_copy() {
  while (has_request(kCopyIdleMs)) {
    // Another server may have taken the request meanwhile.
    if (auto request = receive_message(kRequestFd, *buffer_, MSG_DONTWAIT))
      return std::move(*request);
  }
  ::_exit(0);
}

}  // namespace sandhost::bundled::confinement
