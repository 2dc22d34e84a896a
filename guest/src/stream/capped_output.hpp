#pragma once

#include "stream/link.hpp"

namespace sandhost::guest {

// Sends the first half of the limit as it comes and the last half at the end. What lies between is
// counted and dropped, so the writer is never stopped. With a limit of zero, everything is sent as
// it comes, and the caller must not read faster than the channel has room.
class CappedOutput {
 public:
  CappedOutput(Type stream, uint64_t limit)
      : stream_(stream),
        is_capped_(limit > 0),
        head_left_(live_part(limit)),
        tail_limit_(limit - head_left_) {}
  static uint64_t live_part(uint64_t limit) { return limit / 2; }

  void add(std::string_view bytes, Channel& channel);
  // Records that `count` bytes were dropped at this point, before they could be added.
  void add_gap(uint64_t count, Channel& channel);
  // Takes one read's worth from a non-blocking fd.
  size_t read(Fd& fd, Channel& channel);
  // Takes what a pipe holds now, however fast it is being refilled.
  void drain(Fd& fd, Channel& channel);
  void finish(Channel& channel);

 private:
  void drop(size_t count);

  Type stream_;
  bool is_capped_;
  uint64_t head_left_;
  uint64_t tail_limit_;
  uint64_t dropped_ = 0;
  protocol::Buffer tail_;
};

// Holds what an interpreter's background work prints between cells, for the next cell's output.
class IdleOutput {
 public:
  // Past the limit, the head and the tail are kept. With a limit of zero nothing is dropped, and
  // the caller must stop reading while this is full.
  void set_limit(uint64_t limit) { limit_ = limit; }
  bool is_full() const;
  void add(std::string_view bytes);
  void move_to(CappedOutput& output, Channel& channel);
  void clear();
  std::string text() const { return head_ + std::string(tail_.bytes()); }

 private:
  // Until a cell has run, only the interpreter's own start can print.
  uint64_t limit_ = 65536;
  std::string head_;
  uint64_t dropped_ = 0;
  protocol::Buffer tail_;
};

}  // namespace sandhost::guest
