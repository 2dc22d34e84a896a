// Measures the sandbox's memory without a cgroup, for --watch-memory.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/options.hpp"
#include "limits/hidden_usage.hpp"
#include "limits/open_files.hpp"
#include "posix/strings.hpp"
#include "procfs/process_table.hpp"

namespace sandhost::guest {

// Returns all of the memory that a sandbox on gVisor holds, where no MemoryMeter is needed.
uint64_t memory_on_gvisor();

// Counts what a cgroup would charge: the processes' own memory, files that are in memory, and the
// kernel's buffers and tables. Seccomp filters deny the ways of holding memory that the meter
// cannot see, such as memfd_create.
class MemoryMeter {
 public:
  // `folders` are those that the code can write to. Each one that is a tmpfs counts as memory.
  MemoryMeter(const GuestOptions& options, Strings folders);

  // Records the baseline. Call it before any code has run.
  void start();
  // Returns the memory that would outlive the processes: files on a tmpfs, and System V objects.
  uint64_t stored_bytes() const;
  // Returns all of the sandbox's memory, of which `stored` bytes are already known. The result is
  // only as exact as a comparison with `limit` needs: it may be too high while it is below the
  // limit, and too low once it is above. Updates the sizes in `processes`.
  uint64_t measure(std::vector<ProcessInfo>& processes, OpenFileScanner& scanner, uint64_t stored,
                   uint64_t limit);
  // Returns what cgroup v1 charges plus the TCP and UDP buffers, which it does not charge, and
  // fills `processes`. Returns zero at once if those buffers are empty.
  uint64_t measure_with_network(std::vector<ProcessInfo>& processes, uint64_t limit) const;

 private:
  uint64_t shared_mapping_bytes(const std::vector<ProcessInfo>& processes, const OpenFiles& files,
                                int64_t level);
  uint64_t buffer_bytes(const OpenFiles& files, int64_t level);

  // Without namespaces, /dev/shm, the network and System V objects belong to the host machine. The
  // code cannot use them, so they are not counted.
  bool has_namespaces_;
  std::string meminfo_;
  Strings folders_;
  HiddenUsageEstimator shared_mappings_;
  HiddenUsageEstimator hidden_buffers_;
  uint64_t faults_ = 0;
};

}  // namespace sandhost::guest
