// The two kinds of Stream that carry bytes. Each wakes a Waker when it may have changed.
#pragma once

#include <sys/socket.h>
#include <sandhost/action.hpp>

#include "base/error_text.hpp"
#include "link/guest_link.hpp"
#include "policy/address.hpp"
#include "proxy/stream.hpp"

namespace sandhost::detail {

// The next connection that code makes to the guest's proxy port.
class GuestStream : public Stream {
 public:
  GuestStream(GuestLink& link, Waker& waker);

  // Set once it has come: the program that made it, and its ancestors, on the guest's word.
  std::optional<Strings> binaries;
  // The channel of the run or command that sent its latest bytes, or zero. This too is the guest's
  // word.
  uint32_t job = 0;
  bool is_gone() const { return channel_.is_over(); }
  // Sends what the window allows of what was written, and returns whether that was all.
  bool flush();
  // Puts back what was read too soon.
  void unread(std::string_view bytes);

  size_t read(std::span<char> room) override;
  size_t write(std::string_view bytes) override;
  void end_writing() override { wants_end_ = true; }
  bool has_ended() const override { return incoming_.empty() && (has_heard_end_ || is_gone()); }

 private:
  void take(const protocol::Frame& frame);

  Waker& waker_;
  protocol::Buffer incoming_;
  protocol::Buffer outgoing_;
  size_t read_again_ = 0;
  bool has_heard_end_ = false;
  bool wants_end_ = false;
  Channel channel_;
};

class SocketStream : public Stream {
 public:
  // Begins to connect.
  SocketStream(Loop& loop, Waker& waker, const IpAddress& address, uint16_t port);
  // Throws if it has failed.
  bool is_connected();

  size_t read(std::span<char> room) override;
  size_t write(std::string_view bytes) override;
  void end_writing() override { ::shutdown(socket_.get(), SHUT_WR); }
  bool has_ended() const override { return has_ended_; }

 private:
  Fd socket_;
  FdWatcher watch_;
  bool has_ended_ = false;
};

}  // namespace sandhost::detail
