#include "proxy/connection_io.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <stdexcept>
#include <string>

namespace sandhost::detail {
namespace {

using namespace std::chrono_literals;

constexpr Duration kStallTimeout = 10min;
constexpr size_t kSmallReadBytes = 16384;

// Reads are small until a connection proves busy. A quiet connection then holds little memory, and
// a busy one makes few system calls.
size_t read_once(BufferedStream& from) {
  const std::span<char> room =
      from.buffer.room(from.is_busy ? protocol::kChunkBytes : kSmallReadBytes);
  const size_t count = from.stream->read(room.first(std::min(room.size(), protocol::kChunkBytes)));
  from.buffer.commit(count);
  from.is_busy |= count == room.size();
  return count;
}

}  // namespace

Task<> ConnectionIo::wait(Clock::time_point deadline, std::string_view timeout_message) {
  if (guest.is_gone()) throw std::runtime_error("the program closed its connection");
  if (Clock::now() >= deadline) throw std::runtime_error(std::string(timeout_message));
  guest.flush();
  bytes_this_turn_ = 0;
  co_await waker.sleep_until(deadline);
}

Task<> ConnectionIo::share_loop() {
  if (bytes_this_turn_ < protocol::kChunkBytes) co_return;
  bytes_this_turn_ = 0;
  co_await waker.yield();
}

Task<bool> ConnectionIo::read_more(BufferedStream& from, std::optional<Duration> timeout) {
  const auto deadline = Clock::now() + timeout.value_or(kStallTimeout);
  while (read_once(from) == 0) {
    if (from.stream->has_ended() || (timeout && Clock::now() >= deadline)) co_return false;
    co_await wait(deadline);
  }
  co_return true;
}

Task<> ConnectionIo::read_either(BufferedStream& one, BufferedStream& other) {
  const auto is_ready = [](BufferedStream& from) {
    return !from.buffer.empty() || read_once(from) > 0 || from.stream->has_ended();
  };
  for (const auto deadline = Clock::now() + kStallTimeout; !is_ready(one) && !is_ready(other);)
    co_await wait(deadline);
}

Task<> ConnectionIo::write(ByteStream& to, std::string_view bytes) {
  for (auto deadline = kNever; !bytes.empty();) {
    const size_t count = to.write(bytes);
    bytes.remove_prefix(count);
    deadline = count > 0 ? kNever : std::min(deadline, Clock::now() + kStallTimeout);
    if (count == 0) co_await wait(deadline);
  }
}

Task<> ConnectionIo::read_head(BufferedStream& from, HttpReader& reader) {
  for (std::string_view discarded;;) {
    from.buffer.consume(reader.put(from.buffer.bytes(), discarded));
    if (reader.has_head()) co_return;
    const bool has_more = co_await read_more(from);
    if (!has_more) reader.put_end();
  }
}

Task<> ConnectionIo::copy_body(BufferedStream& from, HttpReader& reader, ByteStream& to,
                               bool as_chunks, Scrubber& scrubber) {
  for (std::string scrubbed; !reader.is_done();) {
    std::string_view piece;
    const size_t used = reader.put(from.buffer.bytes(), piece);
    from.buffer.consume(used);
    if (used == 0 && !reader.is_done()) {
      const bool has_more = co_await read_more(from);
      if (!has_more) reader.put_end();
    }
    if (!scrubber.empty()) piece = scrubbed = scrubber.pass(piece, reader.is_done());
    if (piece.empty()) continue;
    if (as_chunks) piece = scrubbed = fmt::format("{:x}\r\n{}\r\n", piece.size(), piece);
    co_await write(to, piece);
    bytes_this_turn_ += piece.size();
    co_await share_loop();
  }
  if (as_chunks) co_await write(to, "0\r\n\r\n");
}

Task<> ConnectionIo::splice(BufferedStream& client, BufferedStream& server, Scrubber& scrubber) {
  struct Direction {
    BufferedStream& from;
    ByteStream& to;
    Scrubber scrubber;
    std::string unsent;
    bool is_over = false;
  };
  std::array<Direction, 2> directions{
      {{client, *server.stream, {}}, {server, *client.stream, scrubber}}};
  for (auto last_activity = Clock::now(); !directions[0].is_over || !directions[1].is_over;) {
    bool has_moved = false;
    for (Direction& direction : directions) {
      if (direction.is_over) continue;
      if (direction.unsent.empty()) {
        has_moved |= read_once(direction.from) > 0;
        direction.unsent = direction.scrubber.pass(direction.from.buffer.bytes(),
                                                   direction.from.stream->has_ended());
        direction.from.buffer.consume(direction.from.buffer.size());
      }
      size_t sent = 0;
      for (size_t count = 1; count > 0 && sent < direction.unsent.size(); sent += count)
        count = direction.to.write(std::string_view(direction.unsent).substr(sent));
      direction.unsent.erase(0, sent);
      has_moved |= sent > 0;
      bytes_this_turn_ += sent;
      direction.is_over = direction.unsent.empty() && direction.from.stream->has_ended();
      if (direction.is_over) direction.to.end_writing();
    }
    if (has_moved) {
      last_activity = Clock::now();
      co_await share_loop();
    }
    if (!has_moved && !(directions[0].is_over && directions[1].is_over))
      co_await wait(last_activity + kStallTimeout);
  }
}

Task<> ConnectionIo::drain() {
  // The guest closes the channel once it has delivered the last byte and the program has closed
  // its socket.
  for (const auto deadline = Clock::now() + kStallTimeout; !guest.is_gone();) {
    std::array<char, 4096> discarded;
    while (guest.read(discarded) > 0) {
    }
    co_await wait(deadline);
  }
}

}  // namespace sandhost::detail
