// A job's share of the stream to the host, with its flow control.
//
// A channel starts with protocol::kWindowBytes of credit. Sending data spends credit, and the host
// returns credit as it consumes the data.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <list>
#include <string>
#include <string_view>
#include <utility>

#include "base/clock.hpp"
#include "posix/fd.hpp"
#include "protocol/protocol.hpp"
#include "stream/host_stream.hpp"

namespace sandhost::guest {

using protocol::Type;

class JobChannel {
 public:
  // `stream` must outlive the channel.
  JobChannel(HostStream& stream, uint32_t id) : stream_(&stream), id_(id) {}

  // Sends one frame. If the window has no room, the frame waits in a backlog, as do all that follow
  // it. Does nothing after end().
  void send(Type type, std::string_view payload = {});
  // Sends any number of bytes, split into frames of at most protocol::kChunkBytes.
  void send_data(Type type, std::string_view bytes);
  // Reads once from `fd` directly into the outgoing buffer, as one frame. Returns the result of
  // read(2). Requires has_room().
  ssize_t send_from(Type type, int fd, uint64_t at_most = protocol::kChunkBytes);
  // Sends what the non-blocking `fd` holds, if there is room, and returns how many bytes that was.
  // Closes `fd` at its end.
  size_t relay(Type type, Fd& fd);
  // Adds a warning to the job's result. Past protocol::kMaxWarnings, warnings are only counted.
  void warn(const std::string& text);
  // Tells the host that the job has not stalled, unless next_report() is still ahead.
  void report_busy();
  Clock::time_point next_report() const { return last_report_ + std::chrono::seconds(1); }
  // Sends the job's last frame.
  void end(const protocol::Outcome& outcome = {});

  // Records that the job consumed `bytes` of input. Credit goes back to the host in batches.
  void acknowledge(size_t bytes);
  // Accepts credit from the host, and sends as much of the backlog as it covers.
  void add_credit(uint32_t bytes);

  uint32_t id() const { return id_; }
  // Returns whether frames are piling up, on the stream or in the backlog.
  bool congested() const { return stream_->congested() || !backlog_.empty(); }
  // Returns whether the job may produce more output.
  bool has_room() const { return credit_ > 0 && !congested(); }
  // Returns whether end() has been called.
  bool ended() const { return ended_; }
  // Returns whether the last frame has left the backlog, so that the channel can be destroyed.
  bool has_sent_all() const { return ended_ && backlog_.empty(); }

 private:
  bool try_to_send(Type type, std::string_view payload);

  HostStream* stream_;
  uint32_t id_;
  int64_t credit_ = protocol::kWindowBytes;
  std::list<std::pair<Type, std::string>> backlog_;
  size_t unacknowledged_ = 0;
  size_t warnings_ = 0;
  Clock::time_point last_report_ = Clock::now();
  bool ended_ = false;
};

}  // namespace sandhost::guest
