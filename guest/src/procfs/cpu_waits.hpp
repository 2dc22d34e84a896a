// Works out how much time a job loses because other work has the CPUs.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <vector>

#include "procfs/process_table.hpp"

namespace sandhost::guest {

// Reads how long the scheduler has kept each thread waiting. A wait is not lost time if the job's
// own threads, or its own limit, caused it.
class CpuWaits {
 public:
  // `millicpus` is the sandbox's share of CPUs.
  explicit CpuWaits(uint32_t millicpus) : millicpus_(millicpus) {}

  // Takes the job's processes, which have used `used_ns` of CPU in the `elapsed_ns` since the last
  // call.
  void sample(const std::vector<ProcessInfo>& processes, uint64_t used_ns, uint64_t elapsed_ns);

  uint64_t lost_ms() const { return static_cast<uint64_t>(most_lost_ns_ / 1e6); }
  // Returns whether the job was using a CPU, or waiting for one, at the last sample.
  bool is_busy() const { return is_busy_; }
  // Returns how many CPUs the job could have kept busy then, in thousandths.
  uint32_t wanted_millicpus() const { return wanted_millicpus_; }

 private:
  struct ThreadTimes {
    uint64_t running_ns = 0;
    uint64_t waiting_ns = 0;
  };

  double usable_cpus() const;

  uint32_t millicpus_;
  std::map<uint64_t, ThreadTimes> threads_;
  bool has_sampled_ = false;
  bool is_busy_ = false;
  uint32_t wanted_millicpus_ = 0;
  // The kernel counts a wait only when it ends, so one sample's error is made good by the next, and
  // the sum may fall.
  double lost_ns_ = 0;
  double most_lost_ns_ = 0;
};

}  // namespace sandhost::guest
