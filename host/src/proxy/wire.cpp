#include "proxy/wire.hpp"

#include <fmt/core.h>

namespace sandhost::detail {
namespace {

using namespace std::chrono_literals;

constexpr Duration kStallPatience = 10min;
constexpr size_t kSmallRead = 16384;

// A quiet connection holds little memory, and a busy one makes few calls.
size_t read_once(Side& from) {
  const std::span<char> room =
      from.unused.room(from.was_filled ? protocol::kChunkBytes : kSmallRead);
  const size_t count = from.stream->read(room.first(std::min(room.size(), protocol::kChunkBytes)));
  from.unused.commit(count);
  from.was_filled |= count == room.size();
  return count;
}

}  // namespace

Task<> Wire::wait(Clock::time_point deadline) {
  if (guest.is_gone()) throw std::runtime_error("the program closed its connection");
  if (Clock::now() >= deadline) throw std::runtime_error("it did not answer in time");
  guest.flush();
  co_await waker.sleep_until(deadline);
}

Task<bool> Wire::read_more(Side& from, std::optional<Duration> patience) {
  const auto deadline = Clock::now() + patience.value_or(kStallPatience);
  while (read_once(from) == 0) {
    if (from.stream->has_ended() || (patience && Clock::now() >= deadline)) co_return false;
    co_await wait(deadline);
  }
  co_return true;
}

Task<> Wire::write(Stream& to, std::string_view bytes) {
  for (auto deadline = kNever; !bytes.empty();) {
    const size_t count = to.write(bytes);
    bytes.remove_prefix(count);
    deadline = count > 0 ? kNever : std::min(deadline, Clock::now() + kStallPatience);
    if (count == 0) co_await wait(deadline);
  }
}

Task<> Wire::read_head(Side& from, MessageReader& reader) {
  for (std::string_view unwanted;;) {
    from.unused.consume(reader.put(from.unused.bytes(), unwanted));
    if (reader.has_head()) co_return;
    const bool has_more = co_await read_more(from);
    if (!has_more) reader.put_end();
  }
}

Task<> Wire::pass_body(Side& from, MessageReader& reader, Stream& to, bool as_chunks,
                       Scrubber& scrubber) {
  for (std::string scrubbed; !reader.is_done();) {
    std::string_view piece;
    const size_t used = reader.put(from.unused.bytes(), piece);
    from.unused.consume(used);
    if (used == 0 && !reader.is_done()) {
      const bool has_more = co_await read_more(from);
      if (!has_more) reader.put_end();
    }
    if (!scrubber.is_idle()) piece = scrubbed = scrubber.pass(piece, reader.is_done());
    if (piece.empty()) continue;
    if (as_chunks) piece = scrubbed = fmt::format("{:x}\r\n{}\r\n", piece.size(), piece);
    co_await write(to, piece);
  }
  if (as_chunks) co_await write(to, "0\r\n\r\n");
}

Task<> Wire::splice(Side& client, Side& server, Scrubber& scrubber) {
  struct Way {
    Side& from;
    Stream& to;
    Scrubber scrubber;
    std::string unsent;
    bool is_over = false;
  };
  std::array<Way, 2> ways{{{client, *server.stream, {}}, {server, *client.stream, scrubber}}};
  for (auto heard = Clock::now(); !ways[0].is_over || !ways[1].is_over;) {
    bool has_moved = false;
    for (Way& way : ways) {
      if (way.is_over) continue;
      if (way.unsent.empty()) {
        has_moved |= read_once(way.from) > 0;
        way.unsent = way.scrubber.pass(way.from.unused.bytes(), way.from.stream->has_ended());
        way.from.unused.consume(way.from.unused.size());
      }
      size_t sent = 0;
      for (size_t count = 1; count > 0 && sent < way.unsent.size(); sent += count)
        count = way.to.write(std::string_view(way.unsent).substr(sent));
      way.unsent.erase(0, sent);
      has_moved |= sent > 0;
      way.is_over = way.unsent.empty() && way.from.stream->has_ended();
      if (way.is_over) way.to.end_writing();
    }
    if (has_moved) heard = Clock::now();
    if (!has_moved && !(ways[0].is_over && ways[1].is_over)) co_await wait(heard + kStallPatience);
  }
}

Task<> Wire::drain() {
  // The guest ends the job once it has passed on the last byte, and the program has closed too.
  for (const auto deadline = Clock::now() + kStallPatience; !guest.is_gone();) {
    std::array<char, 4096> unwanted;
    while (guest.read(unwanted) > 0) {
    }
    co_await wait(deadline);
  }
}

}  // namespace sandhost::detail
