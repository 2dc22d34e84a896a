// The guest's main loop, which passes the host's frames to jobs until the host is gone.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <utility>

#include "base/clock.hpp"
#include "base/options.hpp"
#include "container/keeper.hpp"
#include "container/size_reporter.hpp"
#include "jobs/job.hpp"
#include "jobs/sandbox_state.hpp"
#include "protocol/codec.hpp"
#include "protocol/protocol.hpp"
#include "server/lease_alarm.hpp"
#include "stream/host_stream.hpp"
#include "stream/job_channel.hpp"

namespace sandhost::guest {

class GuestServer {
 public:
  // Takes over standard input and output. `keeper` must outlive the server.
  GuestServer(GuestOptions options, KeeperClient& keeper, std::optional<Resumption> resumption)
      : sandbox_(std::move(options)), keeper_(keeper), stream_(std::move(resumption)) {}
  GuestServer(const GuestServer&) = delete;
  GuestServer& operator=(const GuestServer&) = delete;
  // Kills every process in the sandbox.
  ~GuestServer() { sandbox_.processes.kill_all(); }

  // Sends `hello`, and serves until the stream closes or the host's lease runs out. If `hello` has
  // a refusal, every job fails. Throws protocol::ProtocolError if the host's frames are malformed.
  void serve(protocol::Hello hello);

 private:
  void dispatch(const protocol::Frame& frame);
  void open_channel(const protocol::Frame& frame);
  JobPtr start_job(JobChannel& channel, const protocol::Frame& frame);

  SandboxState sandbox_;
  SizeReporter size_{sandbox_.options, sandbox_.environment};
  KeeperClient& keeper_;
  HostStream stream_;
  LeaseAlarm alarm_;
  bool is_refusing_ = false;
  // How long the host may stay silent.
  Clock::duration lease_ = kFirstLease;
  std::map<uint32_t, JobPtr> jobs_;
};

}  // namespace sandhost::guest
