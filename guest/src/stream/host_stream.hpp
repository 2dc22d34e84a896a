// The guest's end of its one connection to the host.
#pragma once

#include <optional>

#include "base/poller.hpp"
#include "posix/fd.hpp"
#include "protocol/codec.hpp"
#include "protocol/protocol.hpp"

namespace sandhost::guest {

// Buffers frames in both directions, and never blocks.
class HostStream {
 public:
  // Takes over standard input and output, and queues the greeting.
  HostStream();

  // Registers the stream's fds for the next wait.
  void watch(Poller& poller) const;
  // Reads from the host if `poller` found input. Returns whether any bytes arrived.
  bool receive(const Poller& poller);
  // Returns the next complete frame, whose payload stays valid until the next receive() or trim().
  std::optional<protocol::Frame> next_frame() { return incoming_.take_frame(); }

  // Returns the queue of bytes for the host. Jobs write to it through a JobChannel.
  protocol::Buffer& outgoing() { return outgoing_; }
  // Writes as much of the queue as the host's end will take.
  void flush();
  // Frees the buffers if they are empty and large, so that an idle guest holds little memory.
  void trim();

  // Returns whether either direction has ended.
  bool closed() const { return !input_ || !output_; }
  // Returns whether so much is queued that jobs should stop producing output.
  bool congested() const { return outgoing_.size() >= protocol::kChunkBytes; }

 private:
  Fd input_;
  Fd output_;
  protocol::Buffer incoming_;
  protocol::Buffer outgoing_;
};

}  // namespace sandhost::guest
