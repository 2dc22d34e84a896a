// Passes a channel's input to a pipe, a socket or a terminal, as fast as that fd accepts it.
#pragma once

#include <string_view>

#include "base/poller.hpp"
#include "posix/fd.hpp"
#include "protocol/codec.hpp"
#include "stream/job_channel.hpp"

namespace sandhost::guest {

class InputForwarder {
 public:
  // Queues a copy of the payload of an `input` frame.
  void add(std::string_view bytes) { pending_.append(bytes); }
  // Records that the host will send no more input.
  void end() { ended_ = true; }

  // Registers the non-blocking `target` for the next wait, if any input is queued.
  void watch(Poller& poller, const Fd& target) const;
  // Writes queued input to `target` and acknowledges it on `channel`. If the write fails, the input
  // is dropped. Returns true once the input has ended and none is left.
  bool flush(const Fd& target, JobChannel& channel);
  // Returns whether any write has failed.
  bool has_failed() const { return has_failed_; }

 private:
  protocol::Buffer pending_;
  bool has_failed_ = false;
  bool ended_ = false;
};

}  // namespace sandhost::guest
