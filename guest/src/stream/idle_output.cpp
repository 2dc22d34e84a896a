#include "stream/idle_output.hpp"

#include <algorithm>
#include <cstddef>

#include "protocol/protocol.hpp"

namespace sandhost::guest {
namespace {

constexpr size_t kLongestCharacter = 4;

}  // namespace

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

void IdleOutput::move_to(CappedOutput& output, JobChannel& channel) {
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
