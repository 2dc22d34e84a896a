#include "stream/job_channel.hpp"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <iterator>

#include "protocol/codec.hpp"

namespace sandhost::guest {

bool JobChannel::try_to_send(Type type, std::string_view payload) {
  const int64_t left = credit_ - (protocol::uses_credit(type) ? std::ssize(payload) : 0);
  if (protocol::kWindowBytes - left > protocol::kMaxUnacknowledgedBytes) return false;
  credit_ = left;
  stream_->outgoing().append_frame(id_, type, payload);
  return true;
}

void JobChannel::send(Type type, std::string_view payload) {
  if (ended_) return;
  while (type == Type::display && payload.size() > protocol::kChunkBytes) {
    send(Type::display_part, payload.substr(0, protocol::kChunkBytes));
    payload.remove_prefix(protocol::kChunkBytes);
  }
  // A credit frame is not output, so it must not wait behind the backlog.
  const bool may_go_now = backlog_.empty() || type == Type::credit;
  if (!may_go_now || !try_to_send(type, payload)) backlog_.emplace_back(type, payload);
}

void JobChannel::add_credit(uint32_t bytes) {
  credit_ += bytes;
  while (!backlog_.empty() && try_to_send(backlog_.front().first, backlog_.front().second)) {
    backlog_.pop_front();
  }
}

void JobChannel::send_data(Type type, std::string_view bytes) {
  for (size_t offset = 0; offset < bytes.size(); offset += protocol::kChunkBytes) {
    send(type, bytes.substr(offset, protocol::kChunkBytes));
  }
}

ssize_t JobChannel::send_from(Type type, int fd, uint64_t at_most) {
  const size_t wanted = std::min<uint64_t>(at_most, protocol::kChunkBytes);
  char* header = stream_->outgoing().room(protocol::kHeaderBytes + wanted).data();
  const ssize_t count = ::read(fd, header + protocol::kHeaderBytes, wanted);
  if (count > 0) {
    protocol::store_header(header, id_, type, static_cast<size_t>(count));
    stream_->outgoing().commit(protocol::kHeaderBytes + static_cast<size_t>(count));
    credit_ -= count;
  }
  return count;
}

size_t JobChannel::relay(Type type, Fd& fd) {
  if (!fd || !has_room()) return 0;
  const ssize_t count = send_from(type, fd.get());
  if (count > 0) return static_cast<size_t>(count);
  if (count == 0 || errno != EAGAIN) fd.reset();
  return 0;
}

void JobChannel::warn(const std::string& text) {
  ++warnings_;
  if (warnings_ < protocol::kMaxWarnings) send(Type::warning, text);
}

void JobChannel::report_busy() {
  if (Clock::now() < next_report()) return;
  last_report_ = Clock::now();
  send(Type::busy);
}

void JobChannel::end(const protocol::Outcome& outcome) {
  if (warnings_ >= protocol::kMaxWarnings) {
    send(Type::warning,
         "and " + std::to_string(warnings_ - protocol::kMaxWarnings + 1) + " more warnings");
  }
  send(Type::end, protocol::encode(outcome));
  ended_ = true;
}

void JobChannel::acknowledge(size_t bytes) {
  unacknowledged_ += bytes;
  if (unacknowledged_ < protocol::kWindowBytes / 4) return;
  send(Type::credit, protocol::encode(static_cast<uint32_t>(unacknowledged_)));
  unacknowledged_ = 0;
}

}  // namespace sandhost::guest
