// The base class of the guest's jobs.
//
// A job is the work that the host asks for on one channel. To add a kind of job, add its frame type
// to protocol.hpp, derive from GuestJob in a new file, declare a start function in start.hpp, and
// call that from GuestServer::start_job.
#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <string_view>

#include "base/poller.hpp"
#include "jobs/sandbox_state.hpp"
#include "protocol/protocol.hpp"
#include "stream/job_channel.hpp"

namespace sandhost::guest {

// A job never blocks. It is over once it has ended its channel or thrown (see base/error.hpp), and
// after that none of its virtual methods is called.
class GuestJob {
 public:
  // Copies `channel`. The copy is the one to use from then on.
  GuestJob(SandboxState& sandbox, const JobChannel& channel)
      : sandbox_(sandbox), channel_(channel) {}
  virtual ~GuestJob() = default;

  // Registers what the job is waiting for. It is called before each wait.
  virtual void watch(Poller& /*poller*/) const {}
  // Makes whatever progress is possible. It is called after each wait, even if nothing that the job
  // registered is ready.
  virtual void step(const Poller& /*poller*/) {}

  // Each of these handles the host's frame of the same name. `bytes` is valid only during the call.
  virtual void input(std::string_view bytes) { channel_.acknowledge(bytes.size()); }
  virtual void input_end() {}
  virtual void stop() { channel_.end({.ending = protocol::EndReason::stopped}); }
  virtual void signal(int /*number*/) {}
  virtual void resize(protocol::TerminalSize /*size*/) {}

  JobChannel& channel() { return channel_; }

 protected:
  SandboxState& sandbox_;
  JobChannel channel_;
};

using JobPtr = std::unique_ptr<GuestJob>;

// A job that only produces data, as fast as the host accepts it.
class StreamingJob : public GuestJob {
 public:
  using GuestJob::GuestJob;
  void watch(Poller& poller) const final {
    if (channel_.has_room()) poller.wake_now();
  }
  void step(const Poller& /*poller*/) final {
    while (channel_.has_room() && !channel_.ended()) send_more();
  }

 private:
  // Sends the next piece, or ends the channel. It is called only while the channel has room.
  virtual void send_more() = 0;
};

// After a process exits, its children may go on writing to its pipes for this long, as `tee` does.
inline constexpr std::chrono::milliseconds kLinger{100};
// A pipe holds at most this much, which bounds what an exited process can have left unread.
inline constexpr size_t kPipeCapacity = size_t{1} << 20;

}  // namespace sandhost::guest
