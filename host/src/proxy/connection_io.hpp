// Waits on the streams of one proxied connection, and moves messages between them.
#pragma once

#include <sandhost/action.hpp>

#include <optional>
#include <string_view>

#include "link/guest_link.hpp"
#include "proxy/byte_stream.hpp"
#include "proxy/guest_stream.hpp"
#include "proxy/http_message.hpp"
#include "proxy/scrubber.hpp"
#include "runtime/task.hpp"

namespace sandhost::detail {

// A stream, which this struct does not own, and the bytes that have been read from it in advance.
struct BufferedStream {
  ByteStream* stream = nullptr;
  // The bytes that have been read and not yet used.
  protocol::Buffer buffer;
  // Whether a read has ever filled the space that it was offered. Later reads then get more space.
  bool is_busy = false;
};

// Owns the sandbox's side of a connection, and the one waker that all of the connection's streams
// share. Only one coroutine may use it, on the loop. Every method throws std::runtime_error if a
// stream fails or stalls for ten minutes, or if the sandbox closes the connection.
class ConnectionIo {
 public:
  // Asks the guest for its next connection. `link` must outlive this object.
  ConnectionIo(Loop& loop, GuestLink& link) : waker(loop), guest(link, waker) {}

  // Flushes the guest's stream, and sleeps until the waker is woken or `deadline` passes. Throws
  // with `timeout_message` if the deadline has already passed, so call it in a loop.
  Task<> wait(Clock::time_point deadline,
              std::string_view timeout_message = "it did not answer in time");

  // Adds at least one byte to the buffer of `from`. Returns false at the end of the stream, or
  // after `timeout` if one is given.
  Task<bool> read_more(BufferedStream& from, std::optional<Duration> timeout = std::nullopt);

  // Waits until one of two streams has bytes in its buffer or has ended.
  Task<> read_either(BufferedStream& one, BufferedStream& other);

  // Writes all of `bytes`.
  Task<> write(ByteStream& to, std::string_view bytes);

  // Feeds `reader` until it has a whole head.
  Task<> read_head(BufferedStream& from, HttpReader& reader);

  // Copies the body of the reader's message through `scrubber`, in the chunked encoding if
  // `as_chunks` is true.
  Task<> copy_body(BufferedStream& from, HttpReader& reader, ByteStream& to, bool as_chunks,
                   Scrubber& scrubber);

  // Copies bytes both ways without parsing them, until both streams have ended. `scrubber` applies
  // to what the server sends.
  Task<> splice(BufferedStream& client, BufferedStream& server, Scrubber& scrubber);

  // Waits until the sandboxed program has received all that was written to it, and has closed its
  // connection. Anything more that the program sends is discarded.
  Task<> drain();

  Waker waker;
  GuestStream guest;

 private:
  // Lets the loop do other work if enough has been passed on, since two quick peers never wait.
  Task<> share_loop();

  // The bytes that have been passed on since the coroutine last slept.
  size_t bytes_this_turn_ = 0;
};

}  // namespace sandhost::detail
