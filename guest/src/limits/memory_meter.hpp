#pragma once

#include "base/options.hpp"
#include "limits/open_files.hpp"

namespace sandhost::guest {

// Measures the sandbox's memory as a cgroup would charge it: the processes' own, files in memory,
// and the kernel's buffers and tables. Seccomp filters deny the ways to hold memory that this
// cannot see, such as memfd_create.
class MemoryMeter {
 public:
  MemoryMeter(const Options& options, Strings folders);

  // Call before any code has run.
  void start();
  // The memory that outlives the processes: files on a tmpfs, and System V objects.
  uint64_t stored_bytes() const;
  // All of the memory, given the part that is `stored`. The figure may be too high while it is
  // below `limit`, and too low once it is above.
  uint64_t measure(std::vector<ProcessInfo>& processes, OpenFileScanner& scanner, uint64_t stored,
                   uint64_t limit);
  // Measures only what a cgroup v1 charges, and the TCP and UDP buffers that it does not. Zero
  // while those are empty.
  uint64_t measure_with_network(std::vector<ProcessInfo>& processes, uint64_t limit) const;

 private:
  uint64_t shared_mapping_bytes(const std::vector<ProcessInfo>& processes, const OpenFiles& files,
                                int64_t level);
  uint64_t buffer_bytes(const OpenFiles& files, int64_t level);

  // Without namespaces, /dev/shm, the network and System V objects are the host's, and are shut.
  bool has_namespaces_;
  Strings folders_;
  HiddenFiles shared_mappings_;
  HiddenFiles hidden_buffers_;
  uint64_t faults_ = 0;
};

}  // namespace sandhost::guest
