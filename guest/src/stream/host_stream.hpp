// The guest's end of its one connection to the host.
#pragma once

#include <optional>
#include <string>

#include "base/clock.hpp"
#include "base/poller.hpp"
#include "posix/fd.hpp"
#include "protocol/codec.hpp"
#include "protocol/protocol.hpp"
#include "protocol/resumption.hpp"
#include "stream/attachment.hpp"

namespace sandhost::guest {

// What a resumable guest has beside its stream.
struct Resumption {
  AttachmentListener listener;
  // This is empty if the stream is the one that the guest was started with.
  Fd attacher;
  // This becomes readable on SIGTERM. Only a detached guest has it.
  Fd terminations;
};

// Buffers frames in both directions, and never blocks. A resumable stream stays open when its fds
// break, and goes on when the host attaches new ones.
class HostStream {
 public:
  // Takes over standard input and output, and queues the greeting.
  explicit HostStream(std::optional<Resumption> resumption);

  // Returns the key with which the host can resume the stream, or an empty string.
  std::string resume_key() const { return resumption_ ? resumption_->listener.key() : ""; }
  // Sets the longest time for which a resumable stream leaves the host without a receipt.
  void set_receipt_delay(Clock::duration delay) { receipt_delay_ = delay; }

  // Registers the stream's fds for the next wait.
  void watch(Poller& poller) const;
  // Reads from the host if `poller` found input. Returns whether the host was heard from.
  bool receive(const Poller& poller);
  // Returns the next complete frame, whose payload stays valid until the next receive() or trim().
  std::optional<protocol::Frame> next_frame();

  // Returns the queue of bytes for the host. Jobs write to it through a JobChannel.
  protocol::Buffer& outgoing() { return outgoing_.buffer(); }
  // Writes as much of the queue as the host's end will take.
  void flush();
  // Frees the buffers if they are large and unused, so that an idle guest holds little memory.
  void trim();

  // Returns whether the stream has ended for good.
  bool closed() const { return is_told_to_end_ || (!resumption_ && is_broken()); }
  // Returns whether so much is queued that jobs should stop producing output.
  bool congested() const { return outgoing_.unsent().size() >= protocol::kChunkBytes; }

 private:
  bool is_broken() const { return !input_ || !output_; }
  // Returns whether the stream has moved to new fds.
  bool follow_attachments(Resumption& resumption, const Poller& poller);
  Clock::time_point receipt_due() const;

  Fd input_;
  Fd output_;
  std::optional<Resumption> resumption_;
  protocol::Buffer incoming_;
  protocol::SendQueue outgoing_;
  protocol::ReceivedCount received_;
  Clock::duration receipt_delay_{};
  Clock::time_point last_receipt_;
  bool is_told_to_end_ = false;
};

}  // namespace sandhost::guest
