#include "stream/capped_output.hpp"

#include <sys/ioctl.h>

namespace sandhost::guest {
namespace {

// Left free for the host's note of what was dropped.
constexpr size_t kNoteBytes = 64;
constexpr size_t kLongestCharacter = 4;

// How many bytes at the start of `bytes` finish a UTF-8 character.
size_t continuation_length(std::string_view bytes) {
  size_t length = 0;
  while (length < std::min<size_t>(bytes.size(), 3) && (bytes[length] & 0xC0) == 0x80) ++length;
  return length;
}

}  // namespace

void CappedOutput::add(std::string_view bytes, Channel& channel) {
  if (!is_capped_) return channel.send_data(stream_, bytes);
  if (tail_.empty() && dropped_ == 0) {
    size_t live = std::min<uint64_t>(bytes.size(), head_left_);
    head_left_ -= live;
    const size_t straddling = std::min(continuation_length(bytes.substr(live)), tail_limit_ / 2);
    live += straddling;
    tail_limit_ -= straddling;
    channel.send_data(stream_, bytes.substr(0, live));
    bytes.remove_prefix(live);
  }
  tail_.append(bytes);
  if (tail_.size() > tail_limit_) drop(tail_.size() - tail_limit_);
}

void CappedOutput::add_gap(uint64_t count, Channel& channel) {
  if (count == 0) return;
  if (is_capped_) {
    drop(tail_.size());
    dropped_ += count;
    return;
  }
  // The host expects no `dropped` frame from a run that has no limit.
  const std::string amount = std::to_string(count) + " bytes";
  channel.send_data(stream_, "\n[... " + amount + " dropped ...]\n");
  channel.warn("the output limit dropped " + amount + " of what was printed before this run");
}

void CappedOutput::drop(size_t count) {
  tail_.consume(count);
  dropped_ += count;
}

size_t CappedOutput::read(Fd& fd, Channel& channel) {
  const std::string_view bytes = read_some(fd);
  add(bytes, channel);
  return bytes.size();
}

void CappedOutput::drain(Fd& fd, Channel& channel) {
  int held = 0;
  if (!fd || ::ioctl(*fd, FIONREAD, &held) < 0) return;
  while (held > 0) {
    const size_t count = read(fd, channel);
    held = count == 0 ? 0 : held - static_cast<int>(count);
  }
}

void CappedOutput::finish(Channel& channel) {
  if (dropped_ > 0) {
    if (tail_.size() > 2 * kNoteBytes) drop(kNoteBytes);
    drop(continuation_length(tail_.bytes()));
    channel.send(Type::dropped, protocol::encode(protocol::Dropped{stream_, dropped_}));
  }
  channel.send_data(stream_, tail_.bytes());
}

bool IdleOutput::is_full() const {
  return limit_ == 0 && head_.size() >= protocol::kWindowBytes / 2;
}

void IdleOutput::add(std::string_view bytes) {
  // The head has a few bytes to spare, so that CappedOutput can end it on a whole character.
  const uint64_t half = CappedOutput::live_part(limit_);
  const size_t to_head = limit_ ? half + kLongestCharacter - head_.size() : bytes.size();
  head_ += bytes.substr(0, to_head);
  tail_.append(bytes.substr(std::min(to_head, bytes.size())));
  const size_t excess = tail_.size() - std::min<uint64_t>(tail_.size(), limit_ - half);
  tail_.consume(excess);
  dropped_ += excess;
}

void IdleOutput::move_to(CappedOutput& output, Channel& channel) {
  output.add(head_, channel);
  output.add_gap(dropped_, channel);
  output.add(tail_.bytes(), channel);
  clear();
}

void IdleOutput::clear() {
  std::string().swap(head_);
  dropped_ = 0;
  tail_ = {};
}

}  // namespace sandhost::guest
