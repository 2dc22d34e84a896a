#include "stream/link.hpp"

#include <fcntl.h>

#include <cerrno>

namespace sandhost::guest {
namespace {

Fd take_over(int standard_fd) {
  return non_blocking(Fd(check(::fcntl(standard_fd, F_DUPFD_CLOEXEC, 10), "the host's stream")));
}

}  // namespace

Link::Link() : input_(take_over(STDIN_FILENO)), output_(take_over(STDOUT_FILENO)) {
  outgoing_.append(protocol::kGreeting);
}

void Link::watch(Poller& poller) const {
  poller.want_read(input_);
  if (!outgoing_.empty()) poller.want_write(output_);
}

bool Link::receive(const Poller& poller) {
  if (!poller.ready(input_)) return false;
  const std::span<char> room = incoming_.room_for_frames();
  const ssize_t count = ::read(*input_, room.data(), room.size());
  if (count > 0) {
    incoming_.commit(static_cast<size_t>(count));
  } else if (count == 0 || errno != EAGAIN) {
    input_.close();
  }
  return count > 0;
}

void Link::flush() {
  if (outgoing_.empty() || !output_) return;
  const ssize_t count = ::write(*output_, outgoing_.bytes().data(), outgoing_.size());
  if (count >= 0) {
    outgoing_.consume(static_cast<size_t>(count));
  } else if (errno != EAGAIN) {
    output_.close();
  }
}

void Link::trim() {
  incoming_.trim(16384);
  outgoing_.trim(16384);
}

bool Channel::try_to_send(Type type, std::string_view payload) {
  const int64_t left = credit_ - (protocol::uses_credit(type) ? std::ssize(payload) : 0);
  if (protocol::kWindowBytes - left > protocol::kMaxUnacknowledgedBytes) return false;
  credit_ = left;
  link_->outgoing().append_frame(id_, type, payload);
  return true;
}

void Channel::send(Type type, std::string_view payload) {
  if (ended_) return;
  while (type == Type::display && payload.size() > protocol::kChunkBytes) {
    send(Type::display_part, payload.substr(0, protocol::kChunkBytes));
    payload.remove_prefix(protocol::kChunkBytes);
  }
  // Credit for input is no part of the output, and must not wait behind it.
  const bool may_go_now = backlog_.empty() || type == Type::credit;
  if (!may_go_now || !try_to_send(type, payload)) backlog_.emplace_back(type, payload);
}

void Channel::add_credit(uint32_t bytes) {
  credit_ += bytes;
  while (!backlog_.empty() && try_to_send(backlog_.front().first, backlog_.front().second)) {
    backlog_.pop_front();
  }
}

void Channel::send_data(Type type, std::string_view bytes) {
  for (size_t offset = 0; offset < bytes.size(); offset += protocol::kChunkBytes) {
    send(type, bytes.substr(offset, protocol::kChunkBytes));
  }
}

ssize_t Channel::send_from(Type type, int fd, uint64_t at_most) {
  const size_t wanted = std::min<uint64_t>(at_most, protocol::kChunkBytes);
  char* header = link_->outgoing().room(protocol::kHeaderBytes + wanted).data();
  const ssize_t count = ::read(fd, header + protocol::kHeaderBytes, wanted);
  if (count > 0) {
    protocol::store_header(header, id_, type, static_cast<size_t>(count));
    link_->outgoing().commit(protocol::kHeaderBytes + static_cast<size_t>(count));
    credit_ -= count;
  }
  return count;
}

size_t Channel::relay(Type type, Fd& fd) {
  if (!fd || !has_room()) return 0;
  const ssize_t count = send_from(type, *fd);
  if (count > 0) return static_cast<size_t>(count);
  if (count == 0 || errno != EAGAIN) fd.close();
  return 0;
}

void Channel::warn(const std::string& text) {
  ++warnings_;
  if (warnings_ < protocol::kMaxWarnings) send(Type::warning, text);
}

void Channel::end(const protocol::Outcome& outcome) {
  if (warnings_ >= protocol::kMaxWarnings) {
    send(Type::warning,
         "and " + std::to_string(warnings_ - protocol::kMaxWarnings + 1) + " more warnings");
  }
  send(Type::end, protocol::encode(outcome));
  ended_ = true;
}

void Channel::acknowledge(size_t bytes) {
  unacknowledged_ += bytes;
  if (unacknowledged_ < protocol::kWindowBytes / 4) return;
  send(Type::credit, protocol::encode(static_cast<uint32_t>(unacknowledged_)));
  unacknowledged_ = 0;
}

void InputFeed::watch(Poller& poller, const Fd& target) const {
  if (!pending_.empty()) poller.want_write(target);
}

bool InputFeed::flush(const Fd& target, Channel& channel) {
  if (!pending_.empty()) {
    const ssize_t count = ::write(*target, pending_.bytes().data(), pending_.size());
    if (count < 0 && errno == EAGAIN) return false;
    has_failed_ |= count < 0;
    const size_t done = count < 0 ? pending_.size() : static_cast<size_t>(count);
    pending_.consume(done);
    channel.acknowledge(done);
  }
  return ended_ && pending_.empty();
}

}  // namespace sandhost::guest
