// Implements --resumable, --detached, --attach and --resume, for engines whose streams can break.
//
// To give a guest a stream, the engine starts another process, the attacher, which passes its own
// streams to the guest over a Unix socket. The attacher then waits until the guest lets go of them,
// because an engine ends a stream when its process exits.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/clock.hpp"
#include "base/poller.hpp"
#include "posix/fd.hpp"
#include "posix/strings.hpp"

namespace sandhost::guest {

// The streams that an attacher has passed to the guest.
struct Attachment {
  Fd input;
  Fd output;
  // This socket becomes readable if the attacher dies, and closing it makes the attacher exit.
  Fd attacher;
  // How many of the guest's bytes the host has received.
  uint64_t received_by_host = 0;
};

// The guest's end of the socket. Code can send to the socket too, so it takes streams only from a
// sender that knows the key.
class AttachmentListener {
 public:
  // Starts to listen, and notes the state of the paths from --guard. `relay_key` is from --relayed,
  // and without it the guest makes a key. Throws std::system_error.
  AttachmentListener(Strings guarded_paths, const std::string& relay_key);

  // Waits for --attach, which needs no key because no code has run yet. Its streams become this
  // process's standard streams, so that a failure to start reaches the host. Returns its
  // Attachment::attacher, or an empty Fd after `timeout`.
  Fd accept_first(Clock::duration timeout);

  // Returns the key, which the guest gives to the host alone.
  const std::string& key() const { return key_; }
  bool is_relayed() const { return is_relayed_; }
  void watch(Poller& poller) const { poller.want_read(socket_); }
  // Returns the streams of a --resume, if one has arrived with the key and is the newest so far.
  // Calls check_guarded_paths() first.
  std::optional<Attachment> accept_next(const Poller& poller);

  bool has_guarded_paths() const { return !guarded_paths_.empty(); }
  // Throws std::runtime_error if a path from --guard has changed.
  void check_guarded_paths() const;

 private:
  std::string stamp_guarded_paths() const;

  Fd socket_;
  Strings guarded_paths_;
  std::string guarded_stamp_;
  std::string key_;
  bool is_relayed_;
  uint64_t last_attempt_ = 0;
};

// Passes two fds to the guest with `message`. Returns the far end of Attachment::attacher, or an
// empty Fd if no guest is listening.
Fd lend_streams(std::string_view message, int input, int output);

// These two functions act as the attacher, for --attach and --resume. They throw if the streams
// cannot be passed on.
void attach_to_guest();
void resume_with_guest();

}  // namespace sandhost::guest
