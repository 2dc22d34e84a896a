#include "container/replay.hpp"

#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <tuple>
#include <utility>

#include "base/io.hpp"
#include "base/poller.hpp"
#include "posix/error.hpp"
#include "posix/fd.hpp"
#include "posix/files.hpp"
#include "protocol/codec.hpp"
#include "protocol/protocol.hpp"
#include "text/base64.hpp"

namespace sandhost::guest {
namespace {

using protocol::Type;

// In base64, this many bytes stay under the 16 KiB at which container logs split a line.
constexpr size_t kLineBytes = 12000;
constexpr int kGuestFailureExitCode = 125;

// Stands in for the host: sends the script's frames to the serving guest, and returns its credit.
class ScriptPlayer {
 public:
  ScriptPlayer(const std::string& script, Fd server) : server_(non_blocking(std::move(server))) {
    script_.append(script);
    next_ = script_.take_frame();
  }

  int play() {
    send_next_job();
    for (Poller poller; server_ && !exit_code_;) {
      poller.clear();
      poller.want_read(server_);
      if (!to_server_.empty()) poller.want_write(server_);
      poller.wait();
      const ssize_t sent = ::write(server_.get(), to_server_.bytes().data(), to_server_.size());
      if (sent > 0) to_server_.consume(static_cast<size_t>(sent));
      handle_bytes(read_some(server_));
    }
    print_line("end");
    return exit_code_.value_or(kGuestFailureExitCode);
  }

 private:
  // Queues the frames up to the start of the following job. Each job waits for the one before it,
  // as it would with a real host.
  void send_next_job() {
    for (bool has_job = false; next_; next_ = script_.take_frame()) {
      if (protocol::opens_channel(next_->type) && std::exchange(has_job, true)) return;
      to_server_.append_frame(next_->channel, next_->type, next_->payload);
    }
  }

  void handle_bytes(std::string_view bytes) {
    for (size_t at = 0; at < bytes.size(); at += kLineBytes) {
      print_line(text::encode_base64(bytes.substr(at, kLineBytes)));
    }
    const size_t of_greeting = std::min(bytes.size(), greeting_left_);
    greeting_left_ -= of_greeting;
    from_server_.append(bytes.substr(of_greeting));
    while (const auto frame = from_server_.take_frame()) handle_frame(*frame);
  }

  void handle_frame(const protocol::Frame& frame) {
    if (protocol::uses_credit(frame.type)) {
      const auto consumed = static_cast<uint32_t>(frame.payload.size());
      to_server_.append_frame(frame.channel, Type::credit, protocol::encode(consumed));
    }
    if (frame.type != Type::end) return;
    const auto outcome = protocol::decode<protocol::Outcome>(frame.payload);
    if (outcome.ending != protocol::EndReason::finished || !next_) {
      exit_code_ =
          outcome.ending == protocol::EndReason::failed ? kGuestFailureExitCode : outcome.exit_code;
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
  uint64_t lines_ = 0;
  std::optional<int> exit_code_;
};

}  // namespace

std::optional<int> fork_and_replay(const std::string& path) {
  SocketPair sockets = make_socket_pair(SOCK_STREAM);
  if (check(::_Fork(), "fork") == 0) {
    ::setsid();
    for (const int fd : {STDIN_FILENO, STDOUT_FILENO}) check(::dup2(sockets.far.get(), fd), "dup2");
    return std::nullopt;
  }
  sockets.far.reset();
  // A container's first process gets no signal that it does not handle.
  std::ignore = std::signal(SIGTERM, [](int number) { ::_exit(128 + number); });
  const std::string script = read_file(path);
  if (script.empty()) fail(path);
  return ScriptPlayer(script, std::move(sockets.near)).play();
}

}  // namespace sandhost::guest
