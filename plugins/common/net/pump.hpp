// The inside of a relay: the loop that runs it, and the base class that an engine's framing
// extends. This header brings in Asio, so only the files that implement a framing include it.
#pragma once

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>

#include <array>
#include <atomic>
#include <cstdint>
#include <future>
#include <memory>
#include <span>
#include <string_view>
#include <thread>

#include "common/net/relay.hpp"
#include "posix/fd.hpp"

namespace sandhost::bundled {

// A thread that runs pumps. Its destructor waits until every pump has closed.
class RelayLoop {
 public:
  RelayLoop() = default;
  RelayLoop(const RelayLoop&) = delete;
  RelayLoop& operator=(const RelayLoop&) = delete;
  ~RelayLoop();

  boost::asio::io_context& context() { return context_; }

 private:
  boost::asio::io_context context_{1};
  boost::asio::executor_work_guard<boost::asio::io_context::executor_type> work_{
      context_.get_executor()};
  // The thread inherits the blocked signals of the host's thread that starts the loop.
  std::thread thread_{[this] { context_.run(); }};
};

// Moves bytes in both directions between the host and an engine. A subclass speaks the engine's
// framing. Every method but the constructor runs on the loop's thread, and pending operations keep
// the pump alive.
class Pump : public std::enable_shared_from_this<Pump> {
 public:
  // Takes ownership of `host`, the far end of the stream that the host is given.
  Pump(RelayLoop& loop, Fd host) : context_(loop.context()), host_(context_, host.release()) {}
  virtual ~Pump() = default;

  // Starts to read from both sides.
  void start();
  // Closes both sides. Later calls do nothing.
  void close();

 protected:
  // What a piece of the engine's output is.
  enum class Output : uint8_t { standard_output, diagnostic, exit_status };
  static constexpr size_t kChunkBytes = 65536;

  // Reads the next piece of output, and then calls deliver() or close() once.
  virtual void read_engine() = 0;
  // Sends `input` from its second byte on, and completes with then_read_host(). The first byte is
  // free for the framing to use.
  virtual void write_engine(std::span<char> input) = 0;
  // Tells the engine that the process's standard input has ended.
  virtual void end_input() = 0;
  // Ends the connection to the engine.
  virtual void close_engine() = 0;

  // Passes `bytes` to the host, and then calls read_engine(). `bytes` must stay valid until then.
  // Anything but standard output is passed on only until the guest first writes, because until then
  // it may explain why the guest did not start.
  void deliver(Output kind, std::string_view bytes);

  // Returns a completion handler that closes the pump on an error, and calls `next` otherwise.
  template <class Next>
  auto then(Next next) {
    return [self = shared_from_this(), next](boost::system::error_code error, size_t count) {
      error ? self->close() : next(count);
    };
  }

  // Returns the completion handler for write_engine(). A failed write leaves the pump open, because
  // the engine's last output is still to be read.
  auto then_read_host() {
    return [self = shared_from_this()](boost::system::error_code error, size_t /*count*/) {
      if (!error) self->read_host();
    };
  }

 private:
  friend class Relay;
  void read_host();

  boost::asio::io_context& context_;
  boost::asio::posix::stream_descriptor host_;
  std::array<char, kChunkBytes> input_;
  bool has_standard_output_ = false;
  bool has_exit_status_ = false;
  // Relay reads these two from other threads.
  std::atomic<bool> is_open_ = true;
  std::promise<bool> exited_;
};

}  // namespace sandhost::bundled
