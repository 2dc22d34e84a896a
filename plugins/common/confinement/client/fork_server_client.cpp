#include "common/confinement/client/fork_server_client.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <sandhost/plugin.hpp>

#include <algorithm>
#include <array>
#include <cerrno>
#include <optional>
#include <stdexcept>

#include "common/confinement/protocol/messages.hpp"
#include "posix/error.hpp"

namespace sandhost::bundled::confinement {
namespace {

constexpr size_t kMaxOutputBytes = 8192;

void throw_if_failed(const SocketMessage& reply, sandhost_code code) {
  const std::string reason = reply.bytes.substr(1);
  if (reply.bytes[0] == static_cast<char>(ReplyCode::namespaces_denied))
    throw NamespacesDenied(reason);
  if (reply.bytes[0] != static_cast<char>(ReplyCode::ok)) throw plugin::Error(code, reason);
}

// Appends what the socket holds, and keeps only the last of it. Returns false if nothing was read.
bool read_output(const Fd& output_socket, std::string& output) {
  std::array<char, kMaxOutputBytes> piece;
  const ssize_t count = ::recv(output_socket.get(), piece.data(), piece.size(), MSG_DONTWAIT);
  if (count <= 0) return false;
  output.append(piece.data(), static_cast<size_t>(count));
  output.erase(0, output.size() - std::min(output.size(), kMaxOutputBytes));
  return true;
}

}  // namespace

bool wait_for_fd(const sandhost_call& call, int fd, short events, int other) {
  std::array<pollfd, 3> waits{{{fd, events, 0}, {other, events, 0}, {call.cancel_fd, POLLIN, 0}}};
  const int deadline = static_cast<int>(std::min<uint64_t>(call.timeout_ms, INT32_MAX));
  TEMP_FAILURE_RETRY(::poll(waits.data(), waits.size(), deadline));
  if (waits[0].revents) return true;
  if (waits[1].revents && !waits[2].revents) return false;
  throw plugin::Error(SANDHOST_INTERRUPTED, "the sandbox's helper did not answer in time");
}

// A shutdown reaches the server even if a fork of the host holds a copy of the socket.
ForkServerClient::~ForkServerClient() {
  if (socket_) ::shutdown(socket_.get(), SHUT_RDWR);
}

void ForkServerClient::send_config(const HelperConfig& config) const {
  // Any other failure means that the helper has gone, and its reply says why.
  if (!send_message(socket_.get(), config.encode(), {}) && errno == EMSGSIZE)
    fail("there are too many mounts");
}

std::optional<std::string> ForkServerClient::wait_until_ready(const sandhost_call& call,
                                                              const Fd& output_socket,
                                                              std::string& output) const {
  for (int open_output = output_socket.get();
       !wait_for_fd(call, socket_.get(), POLLIN, open_output);) {
    if (!read_output(output_socket, output)) open_output = -1;
  }
  const auto reply = receive_message(socket_.get());
  if (reply) {
    throw_if_failed(*reply, SANDHOST_MISCONFIGURED);
    return reply->bytes.substr(1);
  }
  while (read_output(output_socket, output)) {
  }
  return std::nullopt;
}

bool ForkServerClient::is_gone() const {
  pollfd hang_up{socket_.get(), POLLRDHUP, 0};
  return ::poll(&hang_up, 1, 0) > 0;
}

Fd ForkServerClient::spawn(const sandhost_call& call, const SpawnRequest& request, const Fd& stream,
                           const std::vector<int>& extra_fds) const {
  SocketPair replies = make_socket_pair(SOCK_SEQPACKET);
  std::vector<int> fds{replies.far.get(), stream.get()};
  fds.insert(fds.end(), extra_fds.begin(), extra_fds.end());
  const std::string bytes = request.encode();
  while (!send_message(socket_.get(), bytes, fds, MSG_DONTWAIT)) {
    if (errno != EAGAIN) fail("cannot reach the sandbox's helper");
    wait_for_fd(call, socket_.get(), POLLOUT);
  }
  replies.far.reset();
  // A cancel must not cut this wait short. The reply is moments away, and names the sandbox that
  // must then be destroyed.
  sandhost_call uncancellable = call;
  uncancellable.cancel_fd = -1;
  std::optional<SocketMessage> reply;
  if (wait_for_fd(uncancellable, replies.near.get(), POLLIN, socket_.get())) {
    reply = receive_message(replies.near.get());
  }
  if (!reply) throw std::runtime_error("the sandbox's helper has died");
  throw_if_failed(*reply, SANDHOST_UNAVAILABLE);
  if (reply->fds.empty()) throw std::runtime_error("too many open files; raise `ulimit -n`");
  return std::move(reply->fds[0]);
}

}  // namespace sandhost::bundled::confinement
