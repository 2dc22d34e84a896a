#pragma once

#include <map>

#include "jobs/job.hpp"

namespace sandhost::guest {

// The guest's loop: passes the host's frames to jobs until the host is gone.
class Server {
 public:
  explicit Server(Options options) : sandbox_(std::move(options)) {}
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  ~Server() { sandbox_.children.kill_all(); }

  void serve();

 private:
  void dispatch(const protocol::Frame& frame);
  void open_channel(const protocol::Frame& frame);
  JobPtr start_job(Channel& channel, const protocol::Frame& frame);

  Sandbox sandbox_;
  Link link_;
  // Until `setup` arrives.
  Clock::duration lease_ = std::chrono::minutes(1);
  std::map<uint32_t, JobPtr> jobs_;
};

}  // namespace sandhost::guest
