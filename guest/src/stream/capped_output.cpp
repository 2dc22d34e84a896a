#include "stream/capped_output.hpp"

#include <sys/ioctl.h>

#include <algorithm>
#include <string>

#include "base/io.hpp"
#include "protocol/protocol.hpp"

namespace sandhost::guest {
namespace {

// This much of the limit is left for the host's note that output was dropped.
constexpr size_t kNoteBytes = 64;

// Returns how many bytes at the start of `bytes` continue an earlier UTF-8 character.
size_t continuation_length(std::string_view bytes) {
  size_t length = 0;
  while (length < std::min<size_t>(bytes.size(), 3) && (bytes[length] & 0xC0) == 0x80) ++length;
  return length;
}

}  // namespace

void CappedOutput::add(std::string_view bytes, JobChannel& channel) {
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

void CappedOutput::add_gap(uint64_t count, JobChannel& channel) {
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

size_t CappedOutput::read(Fd& fd, JobChannel& channel) {
  const std::string_view bytes = read_some(fd);
  add(bytes, channel);
  return bytes.size();
}

void CappedOutput::drain(Fd& fd, JobChannel& channel) {
  int held = 0;
  if (!fd || ::ioctl(fd.get(), FIONREAD, &held) < 0) return;
  while (held > 0) {
    const size_t count = read(fd, channel);
    held = count == 0 ? 0 : held - static_cast<int>(count);
  }
}

void CappedOutput::finish(JobChannel& channel) {
  if (dropped_ > 0) {
    if (tail_.size() > 2 * kNoteBytes) drop(kNoteBytes);
    drop(continuation_length(tail_.bytes()));
    channel.send(Type::dropped, protocol::encode(protocol::Dropped{stream_, dropped_}));
  }
  channel.send_data(stream_, tail_.bytes());
}

}  // namespace sandhost::guest
