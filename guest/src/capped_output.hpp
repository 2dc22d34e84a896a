#pragma once

#include "link.hpp"

namespace sandhost::guest {

// Sends the first half of the limit as it comes and the last half at the end. What lies between is
// counted and dropped, so the writer is never stopped.
class CappedOutput {
 public:
  CappedOutput(Type stream, uint64_t limit)
      : stream_(stream), head_left_(live_part(limit)), tail_limit_(limit - head_left_) {}
  static uint64_t live_part(uint64_t limit) { return limit / 2; }

  void add(std::string_view bytes, Channel& channel);
  // Takes one read's worth from a non-blocking fd.
  size_t read(Fd& fd, Channel& channel);
  // Takes what a pipe holds now, however fast it is being refilled.
  void drain(Fd& fd, Channel& channel);
  void finish(Channel& channel);

 private:
  void drop(size_t count);

  Type stream_;
  uint64_t head_left_;
  uint64_t tail_limit_;
  uint64_t dropped_ = 0;
  protocol::Buffer tail_;
};

}  // namespace sandhost::guest
