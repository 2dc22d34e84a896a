// Watches the CPU of a run or a command: measures it, checks its limit and reports to the host.
// It also keeps the timeout of a run whose guest cannot hear the host.
#pragma once

#include <algorithm>
#include <cstdint>

#include "base/clock.hpp"
#include "base/poller.hpp"
#include "processes/process_manager.hpp"
#include "procfs/cpu_waits.hpp"
#include "protocol/protocol.hpp"
#include "stream/job_channel.hpp"

namespace sandhost::guest {

// Samples often at first, so that the host soon learns whether a new job is only waiting, and less
// often as the job goes on.
class CpuMonitor {
 public:
  // Says what the process that is being watched is doing.
  enum class Work : uint8_t {
    code,       // Its usage is the job's.
    building,   // It is a compiler, which only the timeout bounds.
    preparing,  // It is an interpreter that is starting, which not even the timeout
                // bounds.
  };

  // `channel` must outlive the monitor. `slowdown` stretches the wait for the first sample.
  CpuMonitor(JobChannel& channel, const protocol::CpuTerms& terms, int slowdown)
      : channel_(channel), terms_(terms), slowdown_(slowdown), waits_(terms.millicpus) {}

  // Starts to watch a process whose meter is at zero, in place of any earlier one.
  void start(Work work);
  void watch(Poller& poller) const { poller.wake_at(std::min(due_, timeout_at_)); }
  // Takes a sample if one is due. Returns whether the job is past its CPU time or its timeout.
  bool step(const ProcessHandle& process);
  // Takes a sample, and puts the code's usage in `outcome`. Call it before killing processes, whose
  // time cannot be read while they die, and when the job ends.
  void record(const ProcessHandle& process, protocol::Outcome& outcome) const;

 private:
  void report(bool is_busy);

  JobChannel& channel_;
  protocol::CpuTerms terms_;
  int slowdown_;
  CpuWaits waits_;
  Work work_ = Work::code;
  Clock::time_point began_ = Clock::now();
  Clock::time_point sampled_at_ = began_;
  Clock::time_point due_ = kNever;
  Clock::time_point timeout_at_ = kNever;
  uint64_t used_ns_ = 0;
  Clock::duration preparation_{};
  Clock::duration running_{};
  // The host takes a job to be busy until it hears otherwise.
  bool was_busy_ = true;
};

}  // namespace sandhost::guest
