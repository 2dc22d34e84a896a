#include "common/confinement/client/orders.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>

namespace sandhost::bundled::local {
namespace {

constexpr size_t kMaxChatterBytes = 8192;

void throw_if_failed(const Message& answer, sandhost_code code) {
  const std::string why = answer.bytes.substr(1);
  if (answer.bytes[0] == static_cast<char>(Answer::namespaces_denied)) throw NoNamespaces(why);
  if (answer.bytes[0] != static_cast<char>(Answer::done)) throw plugin::Error(code, why);
}

// Returns false at the end of the stream.
bool keep_chatter(const Fd& chatter, std::string& said) {
  std::array<char, kMaxChatterBytes> piece;
  const ssize_t count = ::recv(chatter.get(), piece.data(), piece.size(), MSG_DONTWAIT);
  if (count <= 0) return false;
  said.append(piece.data(), static_cast<size_t>(count));
  said.erase(0, said.size() - std::min(said.size(), kMaxChatterBytes));
  return true;
}

}  // namespace

bool await(const sandhost_call& call, int fd, short events, int other) {
  std::array<pollfd, 3> waits{{{fd, events, 0}, {other, events, 0}, {call.cancel_fd, POLLIN, 0}}};
  const int deadline = static_cast<int>(std::min<uint64_t>(call.timeout_ms, INT32_MAX));
  TEMP_FAILURE_RETRY(::poll(waits.data(), waits.size(), deadline));
  if (waits[0].revents) return true;
  if (waits[1].revents && !waits[2].revents) return false;
  throw plugin::Error(SANDHOST_INTERRUPTED, "the sandbox's helper did not answer in time");
}

Orders::~Orders() {
  if (socket_) ::shutdown(socket_.get(), SHUT_RDWR);
}

void Orders::send_plan(std::string_view plan) const {
  // If the helper has gone, its answer says why.
  if (!send_message(socket_.get(), plan, {}) && errno == EMSGSIZE)
    fail("there are too many mounts");
}

bool Orders::await_server(const sandhost_call& call, const Fd& chatter, std::string& said) const {
  for (int heard = chatter.get(); !await(call, socket_.get(), POLLIN, heard);) {
    if (!keep_chatter(chatter, said)) heard = -1;
  }
  const auto answer = receive_message(socket_.get());
  if (answer) throw_if_failed(*answer, SANDHOST_MISCONFIGURED);
  while (!answer && keep_chatter(chatter, said)) {
  }
  return answer.has_value();
}

bool Orders::server_is_gone() const {
  pollfd hang_up{socket_.get(), POLLRDHUP, 0};
  return ::poll(&hang_up, 1, 0) > 0;
}

Fd Orders::place(const sandhost_call& call, const Order& order, const Fd& stream,
                 const std::vector<int>& extra) const {
  FdPair answers = make_sockets(SOCK_SEQPACKET);
  std::vector<int> fds{answers.far.get(), stream.get()};
  fds.insert(fds.end(), extra.begin(), extra.end());
  const std::string bytes = order.encode();
  while (!send_message(socket_.get(), bytes, fds, MSG_DONTWAIT)) {
    if (errno != EAGAIN) fail("cannot reach the sandbox's helper");
    await(call, socket_.get(), POLLOUT);
  }
  answers.far.reset();
  // Not cut short by a cancel: the answer is moments away, and names what must then be destroyed.
  sandhost_call patient = call;
  patient.cancel_fd = -1;
  std::optional<Message> answer;
  if (await(patient, answers.near.get(), POLLIN, socket_.get())) {
    answer = receive_message(answers.near.get());
  }
  if (!answer) throw std::runtime_error("the sandbox's helper has died");
  throw_if_failed(*answer, SANDHOST_UNAVAILABLE);
  if (answer->fds.empty()) throw std::runtime_error("too many open files; raise `ulimit -n`");
  return std::move(answer->fds[0]);
}

}  // namespace sandhost::bundled::local
