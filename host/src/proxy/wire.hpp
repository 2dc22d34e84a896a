// Waits on the streams of one proxied connection, and moves messages along them.
#pragma once

#include "proxy/credentials.hpp"
#include "proxy/streams.hpp"

namespace sandhost::detail {

// A stream, and what has been read from it and not yet used.
struct Side {
  Stream* stream = nullptr;
  protocol::Buffer unused;
  bool was_filled = false;
};

// Every call throws std::runtime_error if a stream fails, stalls, or the sandbox goes.
class Wire {
 public:
  Wire(Loop& loop, GuestLink& link) : waker(loop), guest(link, waker) {}

  // Until something may have changed.
  Task<> wait(Clock::time_point deadline);
  // Returns false at the end of the stream, or at `patience` if one is given.
  Task<bool> read_more(Side& from, std::optional<Duration> patience = std::nullopt);
  Task<> write(Stream& to, std::string_view bytes);
  Task<> read_head(Side& from, MessageReader& reader);
  Task<> pass_body(Side& from, MessageReader& reader, Stream& to, bool as_chunks,
                   Scrubber& scrubber);
  // Both ways and unread, until both have ended. `scrubber` is for what the server sends.
  Task<> splice(Side& client, Side& server, Scrubber& scrubber);
  // Until the program has been given all that was written to it.
  Task<> drain();

  Waker waker;
  GuestStream guest;
};

}  // namespace sandhost::detail
