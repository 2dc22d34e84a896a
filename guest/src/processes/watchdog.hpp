#pragma once

#include "options.hpp"
#include "poller.hpp"
#include "processes/thrashing.hpp"

namespace sandhost::guest {

// Enforces memory and disk limits by measuring, for backends whose kernel will not.
class Watchdog {
 public:
  Watchdog(const Options& options, Strings folders);

  // Call when code starts.
  void arm();
  void expect(bool has_work) { thrashing_.expect(has_work); }
  void watch(Poller& poller) const;
  void step();
  // Measures now, so that a flood which ends between two checks is still caught.
  void check_disk();

  // What the guest itself may still write on the host's behalf.
  struct DiskRoom {
    uint64_t bytes;
    // Throws if there is too little.
    void take(uint64_t wanted);
    void give_back(uint64_t freed) { bytes += std::min(freed, UINT64_MAX - bytes); }
  };
  DiskRoom disk_room() const;

  struct Tally {
    unsigned memory = 0;
    unsigned disk = 0;
  };
  // How often each limit has been passed.
  Tally breaches() const;

 private:
  void kill_for_memory(pid_t victim);
  void check_memory();
  void check_thrashing();
  uint64_t measure_disk() const;

  bool on_gvisor_;
  uint64_t memory_limit_;
  uint64_t disk_limit_;
  Strings folders_;
  // Where the kernel counts its own kills.
  Fd memory_events_;
  ThrashDetector thrashing_;
  Clock::time_point memory_due_ = Clock::time_point::max();
  Clock::time_point disk_due_ = Clock::time_point::max();
  uint64_t disk_used_ = 0;
  pid_t last_victim_ = 0;
  Tally breaches_;
};

}  // namespace sandhost::guest
