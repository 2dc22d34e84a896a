#include "container/keeper.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <chrono>
#include <cstdint>
#include <string_view>

#include <sandhost/guest.h>

#include "base/io.hpp"
#include "base/poller.hpp"
#include "posix/error.hpp"
#include "protocol/codec.hpp"

namespace sandhost::guest {
namespace {

using std::chrono::milliseconds;

// The address is abstract, so it is private to the sandbox's network namespace and leaves no file.
constexpr sockaddr_un kAddress{AF_UNIX, "\0sandhost-keeper"};
// The tries together take longer than the keeper can spend on its canary check.
constexpr int kJoinTries = 3000;
constexpr int kJoinPauseMs = 5;

const sockaddr* address() {
  return reinterpret_cast<const sockaddr*>(&kAddress);
}

Fd make_socket() {
  return Fd(check(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0), "socket"));
}

// Waits until `fd` is readable. Returns false at the deadline, or when the engine sends SIGTERM.
bool wait_readable(const Fd& fd, const Fd& terminations, Clock::time_point deadline) {
  for (Poller poller; Clock::now() < deadline && !poller.ready(terminations);) {
    poller.clear();
    poller.want_read(fd);
    poller.want_read(terminations);
    poller.wake_at(deadline);
    poller.wait();
    if (poller.ready(fd)) return true;
  }
  return false;
}

}  // namespace

void run_keeper(Clock::duration timeout, const std::string& refusal) {
  const Fd terminations = watch_for_termination();
  Fd listener = make_socket();
  check(::bind(listener.get(), address(), sizeof kAddress), SANDHOST_GUEST_KEEP);
  check(::listen(listener.get(), 1), SANDHOST_GUEST_KEEP);
  auto deadline = Clock::now() + timeout;
  if (!wait_readable(listener, terminations, deadline)) return;
  Fd guest(check(::accept(listener.get(), nullptr, nullptr), SANDHOST_GUEST_KEEP));
  listener.reset();
  write_all(guest.get(), refusal + "\n", SANDHOST_GUEST_KEEP);
  while (guest && wait_readable(guest, terminations, deadline)) {
    const std::string_view lease = read_some(guest);
    if (!lease.empty()) deadline = Clock::now() + milliseconds(protocol::decode<uint64_t>(lease));
  }
}

KeeperClient KeeperClient::join(std::string& refusal) {
  KeeperClient keeper;
  for (int tries = 1;; ++tries) {
    keeper.socket_ = make_socket();
    if (::connect(keeper.socket_.get(), address(), sizeof kAddress) == 0) break;
    if (tries == kJoinTries) fail("the sandbox's keeper");
    ::poll(nullptr, 0, kJoinPauseMs);
  }
  const std::string_view line = read_some(keeper.socket_);
  refusal = line.empty() ? "the sandbox's keeper has ended" : line.substr(0, line.size() - 1);
  return keeper;
}

void KeeperClient::renew(Clock::duration lease) {
  if (!socket_ || !throttle_.admit(lease, lease / 8)) return;
  // The keeper is given a longer lease than the real one, so that it need not be told of every
  // frame.
  const std::string message =
      protocol::encode<uint64_t>(std::chrono::ceil<milliseconds>(lease + lease / 4).count());
  ::send(socket_.get(), message.data(), message.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
}

}  // namespace sandhost::guest
