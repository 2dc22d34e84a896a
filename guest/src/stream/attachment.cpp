#include "stream/attachment.hpp"

#include <poll.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <stdexcept>
#include <string_view>
#include <utility>

#include <sandhost/guest.h>

#include "base/io.hpp"
#include "posix/error.hpp"
#include "posix/linux/socket_message.hpp"
#include "protocol/protocol.hpp"
#include "protocol/resumption.hpp"

namespace sandhost::guest {
namespace {

// The address is abstract, so it is private to the sandbox's network namespace and leaves no file.
constexpr sockaddr_un kAttachAddress{AF_UNIX, "\0sandhost-stream"};
// An attacher's message carries its three standard streams, and then the socket that it waits on.
constexpr size_t kAttacherFd = 3;
constexpr std::string_view kFirstMessage = "first";
// An engine may start --attach before the guest listens. These tries take at least 15 seconds.
constexpr int kAttachTries = 3000;
constexpr int kAttachPauseMs = 5;

const sockaddr* attach_address() {
  return reinterpret_cast<const sockaddr*>(&kAttachAddress);
}

// With datagrams there are no connections, which code could hold open to keep the host out.
Fd make_datagram_socket(int flags) {
  return Fd(check(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | flags, 0), "socket"));
}

// Takes the next message, and returns it if it has the shape of an attacher's.
std::optional<SocketMessage> take_offer(const Fd& socket) {
  std::optional<SocketMessage> message = receive_message(socket.get());
  // An empty datagram is still in the queue.
  if (!message) ::recv(socket.get(), nullptr, 0, 0);
  if (message && message->fds.size() != kAttacherFd + 1) message.reset();
  return message;
}

// The time that this takes does not depend on where the two differ.
bool is_same_key(std::string_view given, std::string_view key) {
  int difference = given.size() == key.size() ? 0 : 1;
  for (size_t i = 0; i < key.size() && i < given.size(); ++i) difference |= given[i] ^ key[i];
  return difference == 0;
}

// Passes the standard streams to the guest, and waits until it lets go of them. Returns false if no
// guest is listening.
bool lend_standard_streams(std::string_view message) {
  Fd loan = lend_streams(message, STDIN_FILENO, STDOUT_FILENO);
  if (!loan) return false;
  while (loan) read_some(loan);
  return true;
}

}  // namespace

Fd lend_streams(std::string_view message, int input, int output) {
  const Fd socket = make_datagram_socket(0);
  if (::connect(socket.get(), attach_address(), sizeof kAttachAddress) < 0) {
    if (errno == ECONNREFUSED) return {};
    fail("the guest's socket");
  }
  SocketPair guest = make_socket_pair(SOCK_STREAM);
  if (!send_message(socket.get(), message, {input, output, STDERR_FILENO, guest.far.get()}))
    fail("the guest's socket");
  return std::move(guest.near);
}

AttachmentListener::AttachmentListener(Strings guarded_paths, const std::string& relay_key)
    : socket_(make_datagram_socket(SOCK_NONBLOCK)),
      guarded_paths_(std::move(guarded_paths)),
      guarded_stamp_(stamp_guarded_paths()),
      key_(relay_key),
      is_relayed_(!relay_key.empty()) {
  check(::bind(socket_.get(), attach_address(), sizeof kAttachAddress), SANDHOST_GUEST_RESUMABLE);
  key_.resize(protocol::kResumeKeyBytes);
  if (!is_relayed_) check(::getentropy(key_.data(), key_.size()), "getentropy");
}

// Code cannot set a file's time of change, and even renaming a file and putting it back moves it.
std::string AttachmentListener::stamp_guarded_paths() const {
  std::string stamp;
  for (const std::string& path : guarded_paths_) {
    struct stat status{};
    ::lstat(path.c_str(), &status);
    stamp += protocol::encode(status.st_ino) + protocol::encode(status.st_ctim.tv_sec) +
             protocol::encode(status.st_ctim.tv_nsec);
  }
  return stamp;
}

void AttachmentListener::check_guarded_paths() const {
  if (stamp_guarded_paths() != guarded_stamp_)
    throw std::runtime_error("a path from " SANDHOST_GUEST_GUARD " has changed");
}

Fd AttachmentListener::accept_first(Clock::duration timeout) {
  Poller poller;
  for (const auto deadline = Clock::now() + timeout; Clock::now() < deadline; poller.clear()) {
    watch(poller);
    poller.wake_at(deadline);
    poller.wait();
    std::optional<SocketMessage> offer = poller.ready(socket_) ? take_offer(socket_) : std::nullopt;
    if (!offer || offer->bytes != kFirstMessage) continue;
    for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO})
      check(::dup2(offer->fds[fd].get(), fd), "dup2");
    return std::move(offer->fds[kAttacherFd]);
  }
  return {};
}

std::optional<Attachment> AttachmentListener::accept_next(const Poller& poller) {
  if (!poller.ready(socket_)) return std::nullopt;
  std::optional<SocketMessage> offer = take_offer(socket_);
  if (!offer || offer->bytes.size() != protocol::ResumeRequest::kBytes) return std::nullopt;
  // The key and its length are compared first, because a stranger's bytes may not decode.
  const std::string start = protocol::encode(key_);
  if (!is_same_key(std::string_view(offer->bytes).substr(0, start.size()), start))
    return std::nullopt;
  check_guarded_paths();
  const auto request = protocol::decode<protocol::ResumeRequest>(offer->bytes);
  // An engine that runs a command twice may return only the second output.
  if (request.attempt < last_attempt_ + (is_relayed_ ? 0 : 1)) return std::nullopt;
  last_attempt_ = request.attempt;
  return Attachment{.input = std::move(offer->fds[STDIN_FILENO]),
                    .output = std::move(offer->fds[STDOUT_FILENO]),
                    .attacher = std::move(offer->fds[kAttacherFd]),
                    .received_by_host = request.received};
}

void attach_to_guest() {
  for (int tries = 1; !lend_standard_streams(kFirstMessage); ++tries) {
    if (tries == kAttachTries) throw std::runtime_error("no guest has " SANDHOST_GUEST_DETACHED);
    ::poll(nullptr, 0, kAttachPauseMs);
  }
}

void resume_with_guest() {
  const std::string request =
      read_up_to(STDIN_FILENO, protocol::ResumeRequest::kBytes, "standard input");
  if (request.size() != protocol::ResumeRequest::kBytes)
    throw std::runtime_error(SANDHOST_GUEST_RESUME ": the host's request is incomplete");
  if (lend_standard_streams(request)) return;
  write_all(STDOUT_FILENO,
            std::string(protocol::kGreeting) + protocol::encode(protocol::ResumeReply{}),
            "standard output");
}

}  // namespace sandhost::guest
