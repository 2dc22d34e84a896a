// The host's end of a guest's stream, which carries many jobs as channels. Nothing that arrives on
// the stream is trusted. Use these classes only on the loop.
#pragma once

#include <sandhost/action.hpp>

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "posix/fd.hpp"
#include "protocol/protocol.hpp"
#include "protocol/resumption.hpp"
#include "runtime/bulk_pacer.hpp"
#include "runtime/task.hpp"

namespace sandhost::detail {

using protocol::Type;
class Channel;

// Frames, buffers and routes the messages of one guest, and keeps its lease alive with heartbeats.
// If the guest is resumable and the link has a resumer, it stays open when its stream breaks, and
// jobs wait until it has another.
class GuestLink {
 public:
  enum class Direction : uint8_t {
    duplex,
    // The guest follows a script that has all that the host would send, and cannot hear the host.
    // Nothing is sent, and the frames of a channel wait until the host opens that channel too.
    receive_only,
  };

  // How the link asks its owner for a new stream.
  struct Resumer {
    // Called when the stream has ended or fallen silent. The owner must then call resume() or
    // close().
    Callback start;
    // Called once, when the link closes.
    Callback stop;
  };

  // Takes ownership of `stream`, and sends `setup` as the first frame.
  GuestLink(Loop& loop, Fd stream, const protocol::Setup& setup, Direction direction,
            std::optional<Resumer> resumer = {});
  GuestLink(const GuestLink&) = delete;
  GuestLink& operator=(const GuestLink&) = delete;
  ~GuestLink() { close({}); }

  // Ends the stream, which makes the guest exit, and wakes every channel. Later calls do nothing.
  void close(const std::string& why);
  bool is_open() const { return is_open_; }
  const std::string& why_closed() const { return why_closed_; }
  bool is_duplex() const { return direction_ == Direction::duplex; }
  // Returns when a job other than housekeeping last sent anything but credit.
  Clock::time_point last_used() const { return last_used_; }

  // Returns whether the guest's `hello` has arrived. The next four methods report what it said.
  bool has_greeted() const { return has_greeted_; }
  // Returns why the guest will run nothing, or an empty string.
  const std::string& refusal() const { return refusal_; }
  // Returns the limits that the guest found to differ from the plugin's claims, with how each
  // holds. The text is empty for a limit that does not hold.
  const Dictionary& found_limits() const { return found_limits_; }
  // Returns a warning for every result from this sandbox, or an empty string.
  const std::string& warning() const { return warning_; }
  // Returns the working folder, as the sandboxed code sees it.
  const std::string& workspace() const { return workspace_; }

  // The link calls this when the guest greets and when the link closes. It must not destroy the
  // link.
  Callback on_change;

  // Returns whether the link is open, and is waiting for a new stream.
  bool is_broken() const { return is_open_ && !stream_; }
  // Returns when the link got its current stream.
  Clock::time_point attached_at() const { return attached_at_; }
  // Calls `send_frames`, and sends all of its frames in one system call.
  void send_together(const Callback& send_frames);
  // Treats the stream as broken, and returns true, if it can be resumed.
  bool replace_stream();

  // Returns what to ask the guest on a new stream.
  protocol::ResumeRequest next_resume_request();
  // Goes on over `stream`, on which the guest has said that it has `received` bytes, and has then
  // sent `rest`. Does nothing if the link has closed.
  void resume(Fd stream, uint64_t received, std::string_view rest);

 private:
  friend class Channel;
  void use_stream(Fd stream);
  void drop_stream();
  void send(uint32_t channel, Type type, std::string_view payload);
  void flush();
  void receive();
  void read_frames();
  bool skip_to_greeting();
  // Returns false if a scripted guest has run ahead of the host.
  bool dispatch_frames();
  void dispatch(const protocol::Frame& frame);
  void take_hello(const protocol::Frame& frame);
  void take_receipt(const protocol::Frame& frame);
  void wake_channels();
  void send_heartbeat();
  void send_receipt();

  Loop& loop_;
  // These two are empty while the stream is broken, and once the link has closed.
  Fd stream_;
  std::optional<FdWatcher> watch_;
  bool is_open_ = true;
  bool is_gathering_ = false;
  Direction direction_;
  std::optional<Resumer> resumer_;
  Timer resume_reading_;
  Timer heartbeat_;
  std::chrono::milliseconds heartbeat_interval_;
  protocol::Buffer incoming_;
  protocol::SendQueue outgoing_;
  protocol::ReceivedCount received_;
  // The key is empty unless the guest has said that it is resumable.
  std::string resume_key_;
  uint64_t resume_attempts_ = 0;
  bool has_heard_since_heartbeat_ = true;
  std::map<uint32_t, Channel*> channels_;
  uint32_t last_channel_ = 0;
  // Whether kGreeting has been seen. Bytes before it are the engine's own messages.
  bool in_frames_ = false;
  bool has_greeted_ = false;
  std::string workspace_;
  std::string refusal_;
  Dictionary found_limits_;
  std::string warning_;
  std::string why_closed_;
  Clock::time_point last_used_;
  Clock::time_point attached_at_;
};

// A channel carries one job in the guest, with its own flow control. A channel must not outlive its
// link.
class Channel {
 public:
  // Receives the frames that carry the job's output. It may throw protocol::ProtocolError, which
  // closes the link.
  using Receiver = std::function<void(const protocol::Frame&)>;

  // Starts the job. `waker` is woken when there is room for input and when the job is over.
  Channel(GuestLink& link, Waker& waker, Type job, std::string_view payload,
          Receiver receiver = {});
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  // Tells the guest to stop the job, unless it is over.
  ~Channel();

  uint32_t id() const { return id_; }
  // Sends a control frame, which needs no credit.
  void send(Type type, std::string_view payload = {});
  // Sends as much of `bytes` as the window and the pacer allow, and returns how much that was.
  size_t send_input(std::string_view bytes);
  // Gives the guest credit for `bytes` of output that have been consumed, as the pacer allows.
  void acknowledge(size_t bytes);

  // Returns whether the job has ended or the link has closed.
  bool is_over() const { return outcome.has_value() || !link_.is_open(); }
  // How the job ended. It stays unset if the link closes first.
  std::optional<protocol::Outcome> outcome;

 private:
  friend class GuestLink;
  void take(const protocol::Frame& frame);
  bool has_room() const;
  size_t pace(size_t wanted);

  GuestLink& link_;
  Waker& waker_;
  Receiver receiver_;
  uint32_t id_;
  bool is_housekeeping_;
  int64_t credit_ = protocol::kWindowBytes;
  size_t unacknowledged_ = 0;
  // Only a job that runs code is a call.
  std::optional<BulkPacer::Call> call_;
  // A job that is never paced has no flow.
  std::optional<BulkPacer::Flow> flow_;
};

}  // namespace sandhost::detail
