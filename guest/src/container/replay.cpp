#include "container/replay.hpp"

#include <csignal>
#include <tuple>

#include "base/poller.hpp"
#include "protocol/protocol.hpp"

namespace sandhost::guest {
namespace {

using protocol::Type;
using std::chrono::milliseconds;

// As base64 it stays under the 16 KiB at which container logs split a line.
constexpr size_t kLineBytes = 12000;
constexpr int kOwnFailure = 125;

void append_base64(std::string& text, std::string_view bytes) {
  constexpr std::string_view kDigits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  for (size_t at = 0; at < bytes.size(); at += 3) {
    const size_t count = std::min<size_t>(bytes.size() - at, 3);
    uint32_t group = 0;
    for (size_t i = 0; i < count; ++i) group |= uint8_t(bytes[at + i]) << (16 - (8 * i));
    for (size_t i = 0; i < 4; ++i)
      text += i > count ? '=' : kDigits[(group >> (18 - (6 * i))) & 63];
  }
}

class Player {
 public:
  Player(const std::string& script, Fd server) : server_(non_blocking(std::move(server))) {
    script_.append(script);
    next_ = script_.take_frame();
  }

  int play() {
    send_next_job();
    for (Poller poller; server_ && !exit_code_;) {
      poller.clear();
      poller.want_read(server_);
      if (!to_server_.empty()) poller.want_write(server_);
      poller.wake_at(stop_at_);
      poller.wait();
      if (Clock::now() >= stop_at_) {
        to_server_.append_frame(channel_, Type::stop, {});
        stop_at_ = Clock::time_point::max();
      }
      const ssize_t sent = ::write(*server_, to_server_.bytes().data(), to_server_.size());
      if (sent > 0) to_server_.consume(static_cast<size_t>(sent));
      take(read_some(server_));
    }
    print_line("end");
    return exit_code_.value_or(kOwnFailure);
  }

 private:
  // Each job waits for the one before it, as it would with a host.
  void send_next_job() {
    for (bool has_job = false; next_; next_ = script_.take_frame()) {
      if (protocol::opens_channel(next_->type) && std::exchange(has_job, true)) return;
      if (next_->type == Type::timeout)
        timeout_ = milliseconds(protocol::decode<uint64_t>(next_->payload));
      if (next_->type == Type::run) stop_at_ = Clock::now() + timeout_;
      channel_ = next_->channel;
      to_server_.append_frame(channel_, next_->type, next_->payload);
    }
  }

  void take(std::string_view bytes) {
    for (size_t at = 0; at < bytes.size(); at += kLineBytes) {
      std::string text;
      append_base64(text, bytes.substr(at, kLineBytes));
      print_line(text);
    }
    const size_t of_greeting = std::min(bytes.size(), greeting_left_);
    greeting_left_ -= of_greeting;
    from_server_.append(bytes.substr(of_greeting));
    while (const auto frame = from_server_.take_frame()) take(*frame);
  }

  void take(const protocol::Frame& frame) {
    if (protocol::uses_credit(frame.type)) {
      const auto consumed = static_cast<uint32_t>(frame.payload.size());
      to_server_.append_frame(frame.channel, Type::credit, protocol::encode(consumed));
    }
    if (frame.type != Type::end) return;
    const auto outcome = protocol::decode<protocol::Outcome>(frame.payload);
    if (outcome.ending != protocol::EndReason::finished || !next_) {
      exit_code_ = outcome.ending == protocol::EndReason::failed ? kOwnFailure : outcome.exit_code;
    } else {
      send_next_job();
    }
  }

  void print_line(const std::string& text) {
    write_all(STDOUT_FILENO, "sandhost " + std::to_string(lines_++) + " " + text + "\n", "the log");
  }

  Fd server_;
  protocol::Buffer script_;
  std::optional<protocol::Frame> next_;
  protocol::Buffer to_server_;
  protocol::Buffer from_server_;
  size_t greeting_left_ = protocol::kGreeting.size();
  uint32_t channel_ = 0;
  milliseconds timeout_{};
  Clock::time_point stop_at_ = Clock::time_point::max();
  uint64_t lines_ = 0;
  std::optional<int> exit_code_;
};

}  // namespace

std::optional<int> fork_and_replay(const std::string& path) {
  Ends sockets = make_socket_pair();
  if (check(::fork(), "fork") == 0) {
    ::setsid();
    for (const int fd : {STDIN_FILENO, STDOUT_FILENO}) check(::dup2(*sockets.write, fd), "dup2");
    return std::nullopt;
  }
  sockets.write.close();
  // A container's first process gets no signal that it does not handle.
  std::ignore = std::signal(SIGTERM, [](int number) { ::_exit(128 + number); });
  const std::string script = read_whole(path);
  if (script.empty()) fail(path);
  return Player(script, std::move(sockets.read)).play();
}

}  // namespace sandhost::guest
