// The server's side of a proxied connection: a non-blocking TCP socket.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "policy/address.hpp"
#include "posix/fd.hpp"
#include "proxy/byte_stream.hpp"
#include "runtime/loop.hpp"
#include "runtime/task.hpp"

namespace sandhost::detail {

// An outgoing TCP connection, which owns its socket. Use it only on the loop.
class SocketStream : public ByteStream {
 public:
  // Starts to connect. After a call that could not proceed, the stream wakes `waker` when that call
  // is worth making again. The waker must outlive the stream. Throws std::runtime_error.
  SocketStream(Loop& loop, Waker& waker, const IpAddress& address, uint16_t port);

  // Returns whether the connection is established. Throws std::runtime_error if it has failed.
  bool is_connected();

  size_t read(std::span<char> buffer) override;
  size_t write(std::string_view bytes) override;
  void end_writing() override;
  bool has_ended() const override { return has_ended_; }

 private:
  Fd socket_;
  FdWatcher watcher_;
  bool has_ended_ = false;
};

}  // namespace sandhost::detail
