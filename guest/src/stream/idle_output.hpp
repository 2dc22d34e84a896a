// Holds what an interpreter prints between cells, such as the output of a background thread, until
// the next cell can return it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "protocol/codec.hpp"
#include "stream/capped_output.hpp"
#include "stream/job_channel.hpp"

namespace sandhost::guest {

class IdleOutput {
 public:
  // Sets how much is kept. Past the limit, only the head and the tail are kept. With a limit of
  // zero nothing is dropped, and the caller must stop reading while is_full().
  void set_limit(uint64_t limit) { limit_ = limit; }
  bool is_full() const;

  // Keeps a copy of `bytes`, as far as the limit allows.
  void add(std::string_view bytes);
  // Adds everything that is held to `output`, and then clears it.
  void move_to(CappedOutput& output, JobChannel& channel);
  // Discards everything that is held, and frees its memory.
  void clear();
  // Returns the head and the tail together.
  std::string text() const { return head_ + std::string(tail_.bytes()); }

 private:
  // The default applies before the first cell, when only the interpreter's start-up can print.
  uint64_t limit_ = 65536;
  std::string head_;
  uint64_t dropped_ = 0;
  protocol::Buffer tail_;
};

}  // namespace sandhost::guest
