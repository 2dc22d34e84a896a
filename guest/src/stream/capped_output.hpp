// Applies a request's output limit to standard output or standard error.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "posix/fd.hpp"
#include "protocol/codec.hpp"
#include "stream/job_channel.hpp"

namespace sandhost::guest {

// Sends the first half of the limit as it arrives, and the last half when the job ends. The bytes
// in between are counted and dropped, so the writer never has to wait.
//
// With a limit of zero, everything is sent as it arrives, and the caller must read only while the
// channel has room.
class CappedOutput {
 public:
  // `stream` is Type::out or Type::err.
  CappedOutput(Type stream, uint64_t limit)
      : stream_(stream),
        is_capped_(limit > 0),
        head_left_(live_part(limit)),
        tail_limit_(limit - head_left_) {}

  // Returns how much of `limit` is sent as it arrives.
  static uint64_t live_part(uint64_t limit) { return limit / 2; }

  // Sends `bytes`, or keeps them for the tail.
  void add(std::string_view bytes, JobChannel& channel);
  // Records that `count` bytes were dropped at this point in the output, before they got here.
  void add_gap(uint64_t count, JobChannel& channel);
  // Adds the result of one read from the non-blocking `fd`, and returns its size.
  size_t read(Fd& fd, JobChannel& channel);
  // Adds what the pipe `fd` holds at this moment, and returns even if a writer keeps refilling it.
  void drain(Fd& fd, JobChannel& channel);
  // Sends the count of dropped bytes and then the tail. Call it once, when the output has ended.
  void finish(JobChannel& channel);

 private:
  void drop(size_t count);

  Type stream_;
  bool is_capped_;
  uint64_t head_left_;
  uint64_t tail_limit_;
  uint64_t dropped_ = 0;
  protocol::Buffer tail_;
};

}  // namespace sandhost::guest
