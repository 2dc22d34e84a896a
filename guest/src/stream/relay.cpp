#include "stream/relay.hpp"

#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <stdexcept>
#include <string_view>
#include <utility>

#include <sandhost/guest.h>

#include "base/io.hpp"
#include "base/poller.hpp"
#include "posix/files.hpp"
#include "posix/portability.hpp"
#include "protocol/protocol.hpp"
#include "protocol/relay.hpp"
#include "stream/attachment.hpp"
#include "text/base64.hpp"

namespace sandhost::guest {
namespace {

// Output comes in bursts, and one command should take a whole burst. It therefore ends only after a
// quiet spell, or once its first byte has waited long enough.
constexpr std::chrono::milliseconds kQuietSpell{20};
constexpr std::chrono::milliseconds kLongestBurst{100};
// A command ends this many seconds after its wait even if the guest hangs.
constexpr unsigned kRelayMarginSeconds = 30;
// Some engines drop or break a long line. The count is a multiple of three, so no line is padded.
constexpr size_t kReplyLineBytes = 6000;

bool has_unread_bytes(const Fd& stream) {
  int count = 0;
  ::ioctl(stream.get(), TIOCOUTQ, &count);
  return count > 0;
}

// Gives the guest `unsent`, and returns what it says meanwhile.
std::string trade_bytes(Fd stream, std::string_view unsent, const protocol::RelayRequest& request) {
  std::string heard;
  auto end = Clock::now() + std::max(std::chrono::milliseconds(request.wait_ms), kQuietSpell);
  auto end_of_burst = kNever;
  for (Poller poller; stream; poller.clear()) {
    const bool is_full = heard.size() >= request.max_reply_bytes;
    // The guest drops what it has not read when this process ends.
    const bool is_delivered = unsent.empty() && !has_unread_bytes(stream);
    if (is_delivered && (is_full || Clock::now() >= end)) break;
    if (!is_full) poller.want_read(stream);
    if (!unsent.empty()) poller.want_write(stream);
    poller.wake_at(is_delivered ? end : Clock::now() + kQuietSpell);
    poller.wait();
    if (const ssize_t sent = unsent.empty() ? 0 : send_some(stream.get(), unsent); sent >= 0) {
      unsent.remove_prefix(static_cast<size_t>(sent));
    } else if (errno != EAGAIN) {
      break;
    }
    const std::string_view more = is_full ? std::string_view() : read_some(stream);
    if (more.empty()) continue;
    heard += more;
    end_of_burst = std::min(end_of_burst, Clock::now() + kLongestBurst);
    end = std::min(end_of_burst, Clock::now() + kQuietSpell);
  }
  if (heard.size() > request.max_reply_bytes) heard.erase(request.max_reply_bytes);
  return heard;
}

protocol::RelayReply visit_guest(const protocol::RelayRequest& request) {
  protocol::RelayReply reply{request.resume.attempt};
  SocketPair stream = make_socket_pair(SOCK_STREAM);
  const int far = stream.far.get();
  const Fd loan = lend_streams(protocol::encode(request.resume), far, far);
  if (!loan) return reply;
  stream.far.reset();
  constexpr size_t kAnswerBytes = protocol::kGreeting.size() + protocol::ResumeReply::kBytes;
  const std::string answer = read_up_to(stream.near.get(), kAnswerBytes, SANDHOST_GUEST_RELAY);
  if (answer.size() != kAnswerBytes) throw std::runtime_error("the guest did not take the request");
  reply.resume = protocol::decode<protocol::ResumeReply>(
      std::string_view(answer).substr(protocol::kGreeting.size()));
  // If the guest lacks earlier bytes, the host must learn that at once, and send those first.
  if (reply.resume.received < request.position) return reply;
  std::string_view unsent = request.bytes;
  unsent.remove_prefix(std::min<uint64_t>(reply.resume.received - request.position, unsent.size()));
  reply.bytes = trade_bytes(non_blocking(std::move(stream.near)), unsent, request);
  return reply;
}

}  // namespace

void relay_once(const std::string& argument) {
  const std::string given = argument.starts_with(protocol::kRelayFileMark)
                                ? read_file(argument.c_str() + 1)
                                : text::decode_base64(argument).value_or("");
  const std::optional<std::string_view> message = protocol::strip_checksum(given);
  if (!message) throw std::runtime_error("the request is cut or damaged");
  const auto request = protocol::decode<protocol::RelayRequest>(*message);
  ::alarm((request.wait_ms / 1000) + kRelayMarginSeconds);
  const std::string reply = protocol::add_checksum(protocol::encode(visit_guest(request)));
  std::string printed(protocol::kRelayReplyStart);
  for (size_t at = 0; at < reply.size(); at += kReplyLineBytes)
    (printed += text::encode_base64(std::string_view(reply).substr(at, kReplyLineBytes))) += '\n';
  write_all(STDOUT_FILENO, (printed += protocol::kRelayReplyEnd) += '\n', "standard output");
}

}  // namespace sandhost::guest
