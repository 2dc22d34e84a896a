// The sandbox's side of a proxied connection, which the guest carries as a channel of its stream.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "base/strings.hpp"
#include "link/guest_link.hpp"
#include "proxy/byte_stream.hpp"
#include "runtime/task.hpp"

namespace sandhost::detail {

// Carries one connection that sandboxed code makes to the guest's proxy port. Use a GuestStream
// only on the loop.
class GuestStream : public ByteStream {
 public:
  // Asks the guest for the next connection. The stream wakes `waker` whenever its state may have
  // changed. The link and the waker must outlive the stream.
  GuestStream(GuestLink& link, Waker& waker);

  // Returns whether the guest has closed the connection, or the link has closed.
  bool is_gone() const { return channel_.is_over(); }

  // Sends as much of the written data as the channel's window allows, and returns whether that was
  // all of it. `write` only buffers, so call this before sleeping.
  bool flush();

  // Puts `bytes` back, so that the next read returns them again.
  void unread(std::string_view bytes);

  size_t read(std::span<char> buffer) override;
  size_t write(std::string_view bytes) override;
  void end_writing() override { wants_end_ = true; }
  bool has_ended() const override { return incoming_.empty() && (has_received_end_ || is_gone()); }

  // The paths of the program that connected and of its ancestors, as the guest reports them. This
  // is unset until the connection has arrived.
  std::optional<Strings> binaries;
  // The channel of the run or command that sent the latest bytes, as the guest reports it, or zero.
  uint32_t job = 0;

 private:
  void on_frame(const protocol::Frame& frame);

  Waker& waker_;
  protocol::Buffer incoming_;
  protocol::Buffer outgoing_;
  // The count of bytes that were put back. The guest has already been given credit for them.
  size_t unread_bytes_ = 0;
  bool has_received_end_ = false;
  bool wants_end_ = false;
  Channel channel_;
};

}  // namespace sandhost::detail
