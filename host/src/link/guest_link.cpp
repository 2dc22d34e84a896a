#include "link/guest_link.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <span>

namespace sandhost::detail {
namespace {

constexpr size_t kMaxBytesBeforeGreeting = 65536;
constexpr size_t kIdleBufferBytes = 16384;
// Reading stops after this many calls, so that one busy sandbox cannot hold the loop.
constexpr int kReadsPerTurn = 8;
constexpr const char* kStreamEnded = "its connection to the host ended";

bool should_wait() {
  return errno == EAGAIN || errno == EINTR;
}

}  // namespace

GuestLink::GuestLink(Loop& loop, Fd stream, const protocol::Setup& setup, Direction direction)
    : loop_(loop),
      stream_(std::move(stream)),
      watch_(
          std::in_place, loop, stream_.get(), [this] { receive(); }, [this] { flush(); }),
      direction_(direction),
      resume_reading_(loop, [this] { receive(); }),
      heartbeat_(loop, [this] { send_heartbeat(); }),
      heartbeat_interval_(setup.lease_ms / 4) {
  send(0, Type::setup, protocol::encode(setup));
  heartbeat_.set(loop_.now() + heartbeat_interval_);
  watch_->want_read();
}

void GuestLink::close(const std::string& why) {
  if (!is_open()) return;
  why_closed_ = why;
  if (!in_frames_ && !incoming_.empty()) {
    const std::string_view said = incoming_.bytes().substr(0, 2000);
    why_closed_ +=
        ", after it said: " + std::string(said.substr(0, said.find_last_not_of(" \n") + 1));
  }
  watch_.reset();
  resume_reading_.cancel();
  heartbeat_.cancel();
  // Closing the fd would not end the stream if a fork of the embedder holds the socket too.
  ::shutdown(stream_.get(), SHUT_RDWR);
  stream_.reset();
  wake_channels();
  if (on_change) on_change();
}

void GuestLink::wake_channels() {
  for (const auto& [id, channel] : channels_) channel->waker_.wake();
}

void GuestLink::send_heartbeat() {
  if (outgoing_.empty()) send(0, Type::heartbeat, {});
  heartbeat_.set(loop_.now() + heartbeat_interval_);
}

void GuestLink::send(uint32_t channel, Type type, std::string_view payload) {
  if (!watch_ || !is_duplex()) return;
  if (channel != 0 && type != Type::credit) last_used_ = loop_.now();
  std::array<char, protocol::kHeaderBytes> header{};
  protocol::store_header(header.data(), channel, type, payload.size());
  std::array<iovec, 2> parts{
      {{header.data(), header.size()}, {const_cast<char*>(payload.data()), payload.size()}}};
  msghdr message{};
  message.msg_iov = parts.data();
  message.msg_iovlen = parts.size();
  // A failure to send is ignored. The reading side reports it, after whatever the guest last said.
  auto sent = static_cast<size_t>(std::max<ssize_t>(
      outgoing_.empty() ? ::sendmsg(stream_.get(), &message, MSG_DONTWAIT | MSG_NOSIGNAL) : 0, 0));
  for (const iovec& part : parts) {
    const size_t skipped = std::min(sent, part.iov_len);
    sent -= skipped;
    if (skipped < part.iov_len) {
      outgoing_.append({static_cast<char*>(part.iov_base) + skipped, part.iov_len - skipped});
    }
  }
  if (!outgoing_.empty()) watch_->want_write();
}

void GuestLink::flush() {
  const ssize_t count = ::send(stream_.get(), outgoing_.bytes().data(), outgoing_.size(),
                               MSG_DONTWAIT | MSG_NOSIGNAL);
  if (count >= 0 || !should_wait()) {
    outgoing_.consume(count < 0 ? outgoing_.size() : static_cast<size_t>(count));
  }
  if (outgoing_.empty()) {
    wake_channels();
  } else if (watch_) {
    watch_->want_write();
  }
}

void GuestLink::receive() {
  try {
    if (in_frames_ && !dispatch_frames()) return;
    for (int reads = 0; reads < kReadsPerTurn; ++reads) {
      const std::span<char> room = in_frames_ ? incoming_.room_for_frames() : incoming_.room(4096);
      const ssize_t count = ::recv(stream_.get(), room.data(), room.size(), MSG_DONTWAIT);
      if (count < 0 && should_wait()) break;
      if (count <= 0) return close(kStreamEnded);
      incoming_.commit(static_cast<size_t>(count));
      if (!in_frames_ && !skip_to_greeting()) continue;
      if (!dispatch_frames()) return;
      if (static_cast<size_t>(count) < room.size()) break;
    }
  } catch (const protocol::ProtocolError& fault) {
    return close(std::string("its guest broke the protocol: ") + fault.what());
  } catch (const std::bad_alloc&) {
    return close("the host has no memory for its output");
  }
  if (watch_) watch_->want_read();
}

bool GuestLink::dispatch_frames() {
  for (;;) {
    if (!is_duplex() && incoming_.next_channel() > last_channel_) return false;
    const auto frame = incoming_.take_frame();
    if (!frame) return true;
    dispatch(*frame);
  }
}

bool GuestLink::skip_to_greeting() {
  const size_t at = incoming_.bytes().find(protocol::kGreeting);
  in_frames_ = at != std::string::npos;
  if (in_frames_) incoming_.consume(at + protocol::kGreeting.size());
  if (!in_frames_ && incoming_.size() > kMaxBytesBeforeGreeting) {
    throw protocol::ProtocolError("it never greeted");
  }
  return in_frames_;
}

void GuestLink::dispatch(const protocol::Frame& frame) {
  if (has_greeted_) {
    if (const auto found = channels_.find(frame.channel); found != channels_.end()) {
      found->second->take(frame);
    }
    return;
  }
  if (frame.type != Type::hello) throw protocol::ProtocolError("it never greeted");
  const auto hello = protocol::decode<protocol::Hello>(frame.payload);
  if (hello.version != protocol::kVersion) {
    throw protocol::ProtocolError("it is from another version of sandhost");
  }
  workspace_ = hello.workspace.substr(0, protocol::kMaxPathBytes);
  refusal_ = hello.refusal.substr(0, protocol::kMaxPathBytes);
  warning_ = hello.warning.substr(0, protocol::kMaxPathBytes);
  for (const std::string& limit : hello.limits) {
    const size_t equals = limit.find('=');
    found_limits_[limit.substr(0, equals)] = limit.substr(equals + 1, protocol::kMaxPathBytes);
  }
  has_greeted_ = true;
  if (on_change) on_change();
}

Channel::Channel(GuestLink& link, Waker& waker, Type job, std::string_view payload,
                 Receiver receiver)
    : link_(link), waker_(waker), receiver_(std::move(receiver)), id_(++link.last_channel_) {
  link_.channels_[id_] = this;
  send(job, payload);
  if (!link_.is_duplex() && link_.is_open()) link_.resume_reading_.set(link_.loop_.now());
}

Channel::~Channel() {
  if (!is_over()) send(Type::stop);
  link_.channels_.erase(id_);
  if (link_.channels_.empty()) {
    link_.incoming_.trim(kIdleBufferBytes);
    link_.outgoing_.trim(kIdleBufferBytes);
  }
}

bool Channel::has_room() const {
  return credit_ > 0 && link_.outgoing_.empty() && !is_over();
}

size_t Channel::send_input(std::string_view bytes) {
  size_t sent = 0;
  while (sent < bytes.size() && has_room()) {
    const std::string_view piece =
        bytes.substr(sent, std::min(protocol::kChunkBytes, static_cast<size_t>(credit_)));
    send(Type::input, piece);
    credit_ -= static_cast<int64_t>(piece.size());
    sent += piece.size();
  }
  return sent;
}

void Channel::acknowledge(size_t bytes) {
  unacknowledged_ += bytes;
  if (unacknowledged_ < protocol::kWindowBytes / 4 || is_over()) return;
  send(Type::credit, protocol::encode(static_cast<uint32_t>(std::exchange(unacknowledged_, 0))));
}

void Channel::take(const protocol::Frame& frame) {
  if (outcome) return;
  if (frame.type == Type::end) {
    outcome = protocol::decode<protocol::Outcome>(frame.payload);
    if (outcome->ending > protocol::EndReason::failed)
      outcome->ending = protocol::EndReason::failed;
    waker_.wake();
  } else if (frame.type == Type::credit) {
    credit_ = std::min(credit_ + protocol::decode<uint32_t>(frame.payload), protocol::kWindowBytes);
    waker_.wake();
  } else if (receiver_) {
    receiver_(frame);
  } else {
    throw protocol::ProtocolError("an unexpected frame");
  }
}

}  // namespace sandhost::detail
