// Adapts a Socket to Asio's stream concepts, so that Asio's and Beast's operations can use it.
#pragma once

#include <boost/asio/buffer.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/beast/core/buffers_prefix.hpp>

#include <algorithm>
#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "common/net/socket.hpp"

namespace sandhost::bundled {

// An AsyncReadStream and AsyncWriteStream. Only the thread that runs its context may start
// operations on it.
class AsyncSocket {
 public:
  using Descriptor = boost::asio::posix::stream_descriptor;
  using executor_type = Descriptor::executor_type;  // NOLINT(readability-identifier-naming)

  // Takes ownership of `socket`.
  AsyncSocket(boost::asio::io_context& context, Socket socket)
      : socket_(std::move(socket)), readiness_(context, socket_.fd()) {}
  AsyncSocket(const AsyncSocket&) = delete;
  AsyncSocket& operator=(const AsyncSocket&) = delete;
  ~AsyncSocket() { readiness_.release(); }

  executor_type get_executor() { return readiness_.get_executor(); }
  // Tells the peer that nothing more will be written.
  void end_writing() { socket_.end_writing(); }
  // Ends the connection in both directions, which makes pending operations complete.
  void close();

  template <class Buffers, class Handler>
  void async_read_some(const Buffers& buffers, Handler handler) {
    const auto first = boost::beast::buffers_front(buffers);
    const std::span<char> buffer(static_cast<char*>(first.data()), first.size());
    run_when_ready([this, buffer] { return socket_.try_read(buffer); },
                   make_copyable(std::move(handler)));
  }

  // Gathers the buffers into one write, so that a frame's header and payload share a packet.
  template <class Buffers, class Handler>
  void async_write_some(const Buffers& buffers, Handler handler) {
    outgoing_.resize(std::min(boost::asio::buffer_size(buffers), kMaxWriteBytes));
    boost::asio::buffer_copy(boost::asio::buffer(outgoing_), buffers);
    run_when_ready([this] { return socket_.try_write(outgoing_); },
                   make_copyable(std::move(handler)));
  }

 private:
  using Completion = std::function<void(boost::system::error_code, size_t)>;
  static constexpr size_t kMaxWriteBytes = size_t{128} << 10;

  template <class Handler>
  static Completion make_copyable(Handler handler) {
    return [held = std::make_shared<Handler>(std::move(handler))](
               boost::system::error_code error, size_t count) { (*held)(error, count); };
  }

  // Repeats `operation` until it moves data or the connection ends, and then posts `done`.
  void run_when_ready(std::function<Socket::IoResult()> operation, Completion done);

  Socket socket_;
  // Watches the socket's fd, and does not own it.
  Descriptor readiness_;
  std::string outgoing_;
};

}  // namespace sandhost::bundled
