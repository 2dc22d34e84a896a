#include "link/guest_link.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <span>
#include <utility>

#include "link/greeting.hpp"
#include "posix/portability.hpp"
#include "runtime/scope_exit.hpp"

namespace sandhost::detail {
namespace {

constexpr size_t kIdleBufferBytes = 16384;
// Reading stops after this many calls or bytes, so that one busy sandbox cannot hold the loop.
constexpr int kReadsPerTurn = 8;
constexpr size_t kBytesPerTurn = protocol::kChunkBytes;
// Input waits while this much is kept for sending again, so that a guest that gives credit and no
// receipts cannot fill the host's memory.
constexpr size_t kMaxUnconfirmedBytes = size_t{4} << 20;
constexpr const char* kStreamEnded = "its connection to the host ended";

bool should_wait() {
  return errno == EAGAIN || errno == EINTR;
}

}  // namespace

// A link that has a resumer keeps what it sends, until the guest's greeting says whether it must.
GuestLink::GuestLink(Loop& loop, Fd stream, const protocol::Setup& setup, Direction direction,
                     std::optional<Resumer> resumer)
    : loop_(loop),
      direction_(direction),
      resumer_(std::move(resumer)),
      resume_reading_(loop, [this] { receive(); }),
      heartbeat_(loop, [this] { send_heartbeat(); }),
      heartbeat_interval_(setup.lease_ms / 4),
      outgoing_(is_duplex() && resumer_) {
  use_stream(std::move(stream));
  send(0, Type::setup, protocol::encode(setup));
}

void GuestLink::use_stream(Fd stream) {
  stream_ = std::move(stream);
  watch_.emplace(loop_, stream_.get(), [this] { receive(); }, [this] { flush(); }).want_read();
  attached_at_ = loop_.now();
  has_heard_since_heartbeat_ = true;
  heartbeat_.set(loop_.now() + heartbeat_interval_);
}

void GuestLink::drop_stream() {
  watch_.reset();
  resume_reading_.cancel();
  heartbeat_.cancel();
  // Closing the fd would not end the stream if a fork of the embedder holds the socket too.
  if (stream_) ::shutdown(stream_.get(), SHUT_RDWR);
  stream_.reset();
}

void GuestLink::close(const std::string& why) {
  if (!is_open()) return;
  // A resumable guest that misses this frame ends when its plugin destroys the sandbox.
  if (outgoing_.is_resumable()) send(0, Type::goodbye, {});
  is_open_ = false;
  why_closed_ = in_frames_ ? why : with_engine_message(why, incoming_.bytes());
  drop_stream();
  wake_channels();
  if (resumer_) resumer_->stop();
  if (on_change) on_change();
}

bool GuestLink::replace_stream() {
  if (!stream_ || resume_key_.empty()) return false;
  drop_stream();
  wake_channels();
  resumer_->start();
  return true;
}

protocol::ResumeRequest GuestLink::next_resume_request() {
  return {.key = resume_key_, .attempt = ++resume_attempts_, .received = received_.total()};
}

void GuestLink::resume(Fd stream, uint64_t received, std::string_view rest) {
  if (!is_open()) return;
  if (!outgoing_.rewind_to(received))
    return close("its guest broke the protocol: it cannot have received what it says");
  incoming_.append(rest);
  received_.add(rest.size());
  use_stream(std::move(stream));
  flush();
  resume_reading_.set(loop_.now());
}

void GuestLink::wake_channels() {
  for (const auto& [id, channel] : channels_) channel->waker_.wake();
}

// A resumable guest answers all that it hears within an eighth of the lease. If it does not, the
// stream is taken to hang, and half of the lease is left in which to replace it.
void GuestLink::send_heartbeat() {
  const bool is_silent = !std::exchange(has_heard_since_heartbeat_, false);
  if (is_silent && replace_stream()) return;
  if (outgoing_.unsent().empty()) {
    resume_key_.empty() ? send(0, Type::heartbeat, {}) : send_receipt();
  }
  heartbeat_.set(loop_.now() + heartbeat_interval_);
}

void GuestLink::send_receipt() {
  send(0, Type::receipt, received_.make_receipt());
}

void GuestLink::send(uint32_t channel, Type type, std::string_view payload) {
  if (!is_open() || !is_duplex()) return;
  std::array<char, protocol::kHeaderBytes> header{};
  protocol::store_header(header.data(), channel, type, payload.size());
  std::array<iovec, 2> parts{
      {{header.data(), header.size()}, {const_cast<char*>(payload.data()), payload.size()}}};
  // A failure to send is ignored. The reading side reports it, after whatever the guest last said.
  const bool may_send_now = stream_ && !is_gathering_ && outgoing_.unsent().empty();
  auto sent =
      static_cast<size_t>(std::max<ssize_t>(may_send_now ? send_some(stream_.get(), parts) : 0, 0));
  for (const iovec& part : parts) {
    const size_t sent_of_part = std::min(sent, part.iov_len);
    sent -= sent_of_part;
    outgoing_.append({static_cast<char*>(part.iov_base), part.iov_len}, sent_of_part);
  }
  if (watch_ && !is_gathering_ && !outgoing_.unsent().empty()) watch_->want_write();
}

void GuestLink::send_together(const Callback& send_frames) {
  is_gathering_ = true;
  const ScopeExit send_all([this] {
    is_gathering_ = false;
    if (stream_ && !outgoing_.unsent().empty()) flush();
  });
  send_frames();
}

// Bytes that cannot be sent count as sent. If the stream is resumed, the guest says what it lacks.
void GuestLink::flush() {
  const std::string_view unsent = outgoing_.unsent();
  const ssize_t count = send_some(stream_.get(), unsent);
  if (count >= 0 || !should_wait()) {
    outgoing_.mark_sent(count < 0 ? unsent.size() : static_cast<size_t>(count));
  }
  if (outgoing_.unsent().empty()) {
    wake_channels();
  } else if (watch_) {
    watch_->want_write();
  }
}

void GuestLink::receive() {
  try {
    read_frames();
  } catch (const protocol::ProtocolError& fault) {
    close(std::string("its guest broke the protocol: ") + fault.what());
  } catch (const std::bad_alloc&) {
    close("the host has no memory for its output");
  }
}

void GuestLink::read_frames() {
  if (in_frames_ && !dispatch_frames()) return;
  size_t bytes = 0;
  for (int reads = 0; reads < kReadsPerTurn && bytes < kBytesPerTurn && stream_; ++reads) {
    const std::span<char> room = in_frames_ ? incoming_.room_for_frames() : incoming_.room(4096);
    const ssize_t count = ::recv(stream_.get(), room.data(), room.size(), MSG_DONTWAIT);
    if (count < 0 && should_wait()) break;
    if (count <= 0) {
      if (!replace_stream()) close(kStreamEnded);
      return;
    }
    incoming_.commit(static_cast<size_t>(count));
    bytes += static_cast<size_t>(count);
    has_heard_since_heartbeat_ = true;
    if (in_frames_) {
      received_.add(static_cast<size_t>(count));
    } else if (!skip_to_greeting()) {
      continue;
    }
    if (!dispatch_frames()) return;
    if (static_cast<size_t>(count) < room.size()) break;
  }
  if (!resume_key_.empty() && received_.unreported() >= protocol::kReceiptBytes) send_receipt();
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
  if (in_frames_) {
    received_.add(incoming_.size() - at);
    incoming_.consume(at + protocol::kGreeting.size());
  } else if (incoming_.size() > kMaxBytesBeforeGreeting) {
    throw protocol::ProtocolError("it never greeted");
  }
  return in_frames_;
}

void GuestLink::dispatch(const protocol::Frame& frame) {
  if (!has_greeted_) return take_hello(frame);
  if (frame.channel == 0 && frame.type == Type::receipt) return take_receipt(frame);
  if (const auto found = channels_.find(frame.channel); found != channels_.end()) {
    found->second->take(frame);
  }
}

// A receipt that was sent before the stream broke can arrive after a later count, and is ignored.
void GuestLink::take_receipt(const protocol::Frame& frame) {
  const bool was_full = outgoing_.unconfirmed() >= kMaxUnconfirmedBytes;
  outgoing_.confirm(protocol::decode<uint64_t>(frame.payload));
  if (was_full) wake_channels();
  if (channels_.empty()) outgoing_.trim(kIdleBufferBytes);
}

void GuestLink::take_hello(const protocol::Frame& frame) {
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
  if (is_duplex() && hello.resume_key.size() == protocol::kResumeKeyBytes) {
    if (!resumer_) {
      throw protocol::ProtocolError(
          "it is resumable, but its plugin has no SANDHOST_EXTENSION_RESUME");
    }
    resume_key_ = hello.resume_key;
  } else {
    outgoing_.stop_keeping();
  }
  has_greeted_ = true;
  if (on_change) on_change();
}

Channel::Channel(GuestLink& link, Waker& waker, Type job, std::string_view payload,
                 Receiver receiver)
    : link_(link),
      waker_(waker),
      receiver_(std::move(receiver)),
      id_(++link.last_channel_),
      is_housekeeping_(protocol::is_housekeeping(job)) {
  BulkPacer& pacer = link_.loop_.pacer();
  if (job == Type::run || job == Type::command) call_.emplace(pacer, &link_);
  // A session's calls wait for its saves and restores, so those are as urgent as any call.
  if (job != Type::save && job != Type::restore && link_.is_duplex()) {
    flow_.emplace(pacer, &link_, [this] {
      acknowledge(0);
      waker_.wake();
    });
  }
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

void Channel::send(Type type, std::string_view payload) {
  if (!is_housekeeping_ && type != Type::credit) link_.last_used_ = link_.loop_.now();
  link_.send(id_, type, payload);
}

bool Channel::has_room() const {
  const protocol::SendQueue& queue = link_.outgoing_;
  return credit_ > 0 && queue.unsent().empty() && queue.unconfirmed() < kMaxUnconfirmedBytes &&
         !is_over();
}

size_t Channel::pace(size_t wanted) {
  return flow_ ? flow_->take(wanted) : wanted;
}

size_t Channel::send_input(std::string_view bytes) {
  size_t sent = 0;
  while (sent < bytes.size() && has_room()) {
    const std::string_view piece = bytes.substr(
        sent,
        pace(std::min({bytes.size() - sent, protocol::kChunkBytes, static_cast<size_t>(credit_)})));
    if (piece.empty()) break;
    send(Type::input, piece);
    credit_ -= static_cast<int64_t>(piece.size());
    sent += piece.size();
  }
  return sent;
}

void Channel::acknowledge(size_t bytes) {
  unacknowledged_ += bytes;
  while (unacknowledged_ >= protocol::kWindowBytes / 4 && !is_over()) {
    const size_t credit = pace(unacknowledged_);
    if (credit == 0) return;
    unacknowledged_ -= credit;
    send(Type::credit, protocol::encode(static_cast<uint32_t>(credit)));
  }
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
