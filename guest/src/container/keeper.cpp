#include "container/keeper.hpp"

#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <csignal>

#include "base/poller.hpp"
#include "protocol/codec.hpp"

namespace sandhost::guest {
namespace {

using std::chrono::milliseconds;

// Abstract, so that it is the sandbox's own and leaves no file.
constexpr sockaddr_un kAddress{AF_UNIX, "\0sandhost-keeper"};
// Longer than a keeper can spend on its canary.
constexpr int kJoinTries = 3000;
constexpr int kJoinPauseMs = 5;

const sockaddr* address() {
  return reinterpret_cast<const sockaddr*>(&kAddress);
}

Fd make_socket() {
  return Fd(check(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0), "socket"));
}

// Returns false at the deadline, or when the engine asks the sandbox to end.
bool await(const Fd& fd, const Fd& terminations, Clock::time_point deadline) {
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

int keep(Clock::duration patience, const std::string& refusal) {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  ::sigprocmask(SIG_BLOCK, &signals, nullptr);
  const Fd terminations(check(::signalfd(-1, &signals, 0), "signalfd"));

  Fd listener = make_socket();
  check(::bind(*listener, address(), sizeof kAddress), "--keep");
  check(::listen(*listener, 1), "--keep");
  auto deadline = Clock::now() + patience;
  if (!await(listener, terminations, deadline)) return 0;
  Fd guest(check(::accept(*listener, nullptr, nullptr), "--keep"));
  listener.close();
  write_all(*guest, refusal + "\n", "--keep");
  while (guest && await(guest, terminations, deadline)) {
    const std::string_view lease = read_some(guest);
    if (!lease.empty()) deadline = Clock::now() + milliseconds(protocol::decode<uint64_t>(lease));
  }
  return 0;
}

Keeper Keeper::join(std::string& refusal) {
  Keeper keeper;
  for (int tries = 0;
       ::connect(*(keeper.socket_ = make_socket()), address(), sizeof kAddress) < 0;) {
    if (++tries == kJoinTries) fail("the sandbox's keeper");
    ::poll(nullptr, 0, kJoinPauseMs);
  }
  const std::string_view line = read_some(keeper.socket_);
  refusal = line.empty() ? "the sandbox's keeper has ended" : line.substr(0, line.size() - 1);
  return keeper;
}

void Keeper::renew(Clock::duration lease) const {
  // A `setup` that arrives in pieces changes the lease just after a renewal.
  if (!socket_ || (lease == lease_ && Clock::now() < renew_after_)) return;
  lease_ = lease;
  // With slack, so that it need not be told of every frame.
  renew_after_ = Clock::now() + lease / 8;
  const std::string message =
      protocol::encode<uint64_t>(std::chrono::ceil<milliseconds>(lease + lease / 4).count());
  ::send(*socket_, message.data(), message.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
}

}  // namespace sandhost::guest
