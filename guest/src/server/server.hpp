#pragma once

#include <map>

#include "container/keeper.hpp"
#include "jobs/job.hpp"

namespace sandhost::guest {

// The guest's loop: passes the host's frames to jobs until the host is gone.
class Server {
 public:
  Server(Options options, const Keeper& keeper) : sandbox_(std::move(options)), keeper_(keeper) {}
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  ~Server() { sandbox_.children.kill_all(); }

  // If `hello` has a refusal, the server only passes that on.
  void serve(protocol::Hello hello);

 private:
  void dispatch(const protocol::Frame& frame);
  void open_channel(const protocol::Frame& frame);
  JobPtr start_job(Channel& channel, const protocol::Frame& frame);

  Sandbox sandbox_;
  const Keeper& keeper_;
  Link link_;
  bool refuses_ = false;
  // Until `setup` arrives.
  Clock::duration lease_ = std::chrono::minutes(1);
  std::map<uint32_t, JobPtr> jobs_;
};

}  // namespace sandhost::guest
