// The host's end of a guest's stream. Nothing that arrives on it is trusted.
#pragma once

#include <sandhost/action.hpp>

#include "protocol/protocol.hpp"
#include "runtime/pollable_flag.hpp"
#include "runtime/task.hpp"

namespace sandhost::detail {

using protocol::Type;
class Channel;

class GuestLink {
 public:
  // In a replay the guest already has all that the host would send. So nothing is sent, and what
  // it says on a channel waits until that channel is opened here too.
  GuestLink(Loop& loop, Fd stream, const protocol::Setup& setup, bool is_replay);
  GuestLink(const GuestLink&) = delete;
  GuestLink& operator=(const GuestLink&) = delete;
  ~GuestLink() { close({}); }

  // Wakes every channel. The first reason stands.
  void close(const std::string& why);
  bool is_open() const { return watch_.has_value(); }
  bool has_greeted() const { return has_greeted_; }
  bool is_replay() const { return is_replay_; }
  // Why the guest will run nothing, if it said so.
  const std::string& refusal() const { return refusal_; }
  // The limits that the guest found to differ from the plugin's claims, with how each holds. The
  // text is empty for one that does not.
  const Dictionary& found_limits() const { return found_limits_; }
  const std::string& warning() const { return warning_; }
  const std::string& why_closed() const { return why_closed_; }
  const std::string& workspace() const { return workspace_; }
  // When a caller last sent anything.
  Clock::time_point last_used() const { return last_used_; }

  // Called when the guest greets, and when the link closes.
  Callback on_change;

 private:
  friend class Channel;
  void send(uint32_t channel, Type type, std::string_view payload);
  void flush();
  void receive();
  bool skip_to_greeting();
  // Returns false if a replay has run ahead of the host.
  bool dispatch_frames();
  void dispatch(const protocol::Frame& frame);
  void wake_channels();
  void beat();

  Fd stream_;
  std::optional<FdWatcher> watch_;
  bool is_replay_;
  Timer catch_up_;
  Timer heartbeat_;
  std::chrono::milliseconds heartbeat_interval_;
  protocol::Buffer incoming_;
  protocol::Buffer outgoing_;
  std::map<uint32_t, Channel*> channels_;
  uint32_t last_channel_ = 0;
  bool in_frames_ = false;
  bool has_greeted_ = false;
  std::string workspace_;
  std::string refusal_;
  Dictionary found_limits_;
  std::string warning_;
  std::string why_closed_;
  Clock::time_point last_used_;
};

// One job in the guest. It must not outlive its link.
class Channel {
 public:
  // Takes the frames that carry the job's products. It may throw protocol::Malformed.
  using Receiver = std::function<void(const protocol::Frame&)>;

  // Wakes `waker` when there is room for input, and when the job is over.
  Channel(GuestLink& link, Waker& waker, Type job, std::string_view payload,
          Receiver receiver = {});
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  // Stops a job that is not over.
  ~Channel();

  uint32_t id() const { return id_; }
  void send(Type type, std::string_view payload = {}) { link_.send(id_, type, payload); }
  bool has_room() const;
  // Sends what the window allows, and returns how much that was.
  size_t send_input(std::string_view bytes);
  // Lets the guest send as much again.
  void acknowledge(size_t bytes);

  bool is_over() const { return outcome.has_value() || !link_.is_open(); }
  // Unset if the link closed first.
  std::optional<protocol::Outcome> outcome;

 private:
  friend class GuestLink;
  void take(const protocol::Frame& frame);

  GuestLink& link_;
  Waker& waker_;
  Receiver receiver_;
  uint32_t id_;
  int64_t credit_ = protocol::kWindowBytes;
  size_t unacknowledged_ = 0;
};

}  // namespace sandhost::detail
