#pragma once

#include <memory>

#include "jobs/sandbox.hpp"
#include "stream/link.hpp"

namespace sandhost::guest {

// The work on one channel. It is over when it ends the channel or throws a Failure.
class Job {
 public:
  Job(Sandbox& sandbox, const Channel& channel) : sandbox_(sandbox), channel_(channel) {}
  virtual ~Job() = default;

  virtual void watch(Poller& /*poller*/) const {}
  // Called on every turn of the loop.
  virtual void step(const Poller& /*poller*/) {}

  virtual void input(std::string_view bytes) { channel_.acknowledge(bytes.size()); }
  virtual void input_end() {}
  virtual void stop() { channel_.end({.ending = protocol::EndReason::stopped}); }
  virtual void signal(int /*number*/) {}
  virtual void resize(protocol::TerminalSize /*size*/) {}

  Channel& channel() { return channel_; }

 protected:
  Sandbox& sandbox_;
  Channel channel_;
};

// A job that sends as fast as the host takes it.
class SendingJob : public Job {
 public:
  using Job::Job;
  void watch(Poller& poller) const final {
    if (channel_.has_room()) poller.wake_now();
  }
  void step(const Poller& /*poller*/) final {
    while (channel_.has_room() && !channel_.ended()) send_more();
  }

 private:
  virtual void send_more() = 0;
};

// After a program exits, how long its children may go on writing to its pipes, as `tee` does.
inline constexpr std::chrono::milliseconds kLinger{100};
// The most that a pipe can hold, and so the most that an exited program has left unread.
inline constexpr size_t kPipeCapacity = size_t{1} << 20;

using JobPtr = std::unique_ptr<Job>;
JobPtr start_warm(Sandbox& sandbox, Channel& channel, protocol::Language language);
JobPtr start_run(Sandbox& sandbox, const Channel& channel, protocol::Run run);
JobPtr start_command(Sandbox& sandbox, const Channel& channel, const protocol::Command& command);
JobPtr start_read(Sandbox& sandbox, const Channel& channel, const protocol::FileRequest& path);
JobPtr start_write(Sandbox& sandbox, const Channel& channel, const protocol::FileRequest& path);
JobPtr start_list(Sandbox& sandbox, const Channel& channel, const protocol::FileRequest& path);
JobPtr start_save(Sandbox& sandbox, const Channel& channel);
JobPtr start_restore(Sandbox& sandbox, const Channel& channel);
void confine(Sandbox& sandbox, Channel& channel, const protocol::Confinement& wanted);
// Makes the proxy count a process's requests, and those of its later children, as this job's. Zero
// stands for the guest, and so for the next process that it starts.
void mark_with_job(const Sandbox& sandbox, const Channel& channel, pid_t pid);
JobPtr start_accept(Sandbox& sandbox, const Channel& channel);
JobPtr start_connect(Sandbox& sandbox, const Channel& channel, uint32_t port);

}  // namespace sandhost::guest
