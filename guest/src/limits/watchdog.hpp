#pragma once

#include "base/options.hpp"
#include "base/poller.hpp"
#include "limits/disk_meter.hpp"
#include "limits/memory_meter.hpp"
#include "limits/thrashing.hpp"

namespace sandhost::guest {

// Enforces memory and disk limits by measuring, for backends whose kernel will not.
class Watchdog {
 public:
  Watchdog(const Options& options, const Strings& folders);

  // Call when code starts.
  void arm();
  void expect(bool has_work) { thrashing_.expect(has_work); }
  void watch(Poller& poller) const;
  void step();
  // Measures now, so that a flood which ends between two checks is still caught. Returns whether
  // the limit still holds.
  bool check_disk();

  // What the guest itself may still write on the host's behalf.
  struct DiskRoom {
    uint64_t bytes;
    // Throws if there is too little.
    void take(uint64_t wanted);
    void give_back(uint64_t freed) { bytes += std::min(freed, UINT64_MAX - bytes); }
  };
  DiskRoom disk_room();

  struct Tally {
    unsigned memory = 0;
    unsigned disk = 0;
    // The part of `memory` that the kernel counted.
    unsigned by_kernel = 0;
  };
  // How often each limit has been passed.
  Tally breaches() const;

 private:
  void kill_for_memory(pid_t victim);
  void kill_largest(const std::vector<ProcessInfo>& processes);
  void check_memory();
  uint64_t measure_memory(std::vector<ProcessInfo>& processes);
  void check_network_buffers();
  uint64_t measure_disk();
  bool judge_disk(uint64_t used, Clock::time_point began);

  bool on_gvisor_;
  bool has_network_;
  uint64_t memory_limit_;
  uint64_t disk_limit_;
  // Where the kernel counts its own kills.
  Fd memory_events_;
  ThrashDetector thrashing_;
  OpenFileScanner scanner_;
  MemoryMeter memory_;
  DiskMeter disk_;
  bool is_armed_ = false;
  Clock::time_point memory_due_ = Clock::time_point::max();
  Clock::time_point network_due_ = Clock::time_point::max();
  Clock::time_point disk_due_ = Clock::time_point::max();
  // The memory that outlived the last kill, less what has been deleted since.
  uint64_t stored_at_kill_ = 0;
  uint64_t disk_used_ = 0;
  pid_t last_victim_ = 0;
  Clock::time_point last_kill_;
  Tally breaches_;
};

}  // namespace sandhost::guest
