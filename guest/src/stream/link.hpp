// The guest's end of the stream, and the channels on it.
#pragma once

#include <list>

#include "base/os.hpp"
#include "base/poller.hpp"
#include "protocol/protocol.hpp"

namespace sandhost::guest {

using protocol::Type;

class Link {
 public:
  // Takes over standard input and output.
  Link();

  void watch(Poller& poller) const;
  // Reads what has arrived, and returns whether anything had.
  bool receive(const Poller& poller);
  std::optional<protocol::Frame> next_frame() { return incoming_.take_frame(); }
  void flush();
  void trim();

  bool closed() const { return !input_ || !output_; }
  bool congested() const { return outgoing_.size() >= protocol::kChunkBytes; }
  protocol::Buffer& outgoing() { return outgoing_; }

 private:
  Fd input_;
  Fd output_;
  protocol::Buffer incoming_;
  protocol::Buffer outgoing_;
};

class Channel {
 public:
  Channel(Link& link, uint32_t id) : link_(&link), id_(id) {}

  // A frame that the window has no room for waits in a backlog, as do all that follow it.
  void send(Type type, std::string_view payload = {});
  // Sends any number of bytes, in chunks.
  void send_data(Type type, std::string_view bytes);
  // One read() from `fd` straight into the stream, with read()'s result. Needs room().
  ssize_t send_from(Type type, int fd, uint64_t at_most = protocol::kChunkBytes);
  // Forwards what a non-blocking fd holds, if there is room. Closes the fd at its end.
  size_t relay(Type type, Fd& fd);
  void warn(const std::string& text);
  void end(const protocol::Outcome& outcome = {});

  // Tells the host that input was consumed.
  void acknowledge(size_t bytes);
  void add_credit(uint32_t bytes);

  uint32_t id() const { return id_; }
  bool congested() const { return link_->congested() || !backlog_.empty(); }
  bool has_room() const { return credit_ > 0 && !congested(); }
  bool ended() const { return ended_; }
  bool has_sent_all() const { return ended_ && backlog_.empty(); }

 private:
  bool try_to_send(Type type, std::string_view payload);

  Link* link_;
  uint32_t id_;
  int64_t credit_ = protocol::kWindowBytes;
  std::list<std::pair<Type, std::string>> backlog_;
  size_t unacknowledged_ = 0;
  size_t warnings_ = 0;
  bool ended_ = false;
};

// Passes a channel's input to an fd as fast as that takes it.
class InputFeed {
 public:
  void add(std::string_view bytes) { pending_.append(bytes); }
  void end() { ended_ = true; }
  void watch(Poller& poller, const Fd& target) const;
  // Returns true once all input is through. What the target no longer wants is dropped.
  bool flush(const Fd& target, Channel& channel);
  bool has_failed() const { return has_failed_; }

 private:
  protocol::Buffer pending_;
  bool has_failed_ = false;
  bool ended_ = false;
};

}  // namespace sandhost::guest
