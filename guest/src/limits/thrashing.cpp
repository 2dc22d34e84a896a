#include "limits/thrashing.hpp"

#include <array>

#include "limits/cgroup.hpp"
#include "procfs/process_table.hpp"

namespace sandhost::guest {
namespace {

constexpr std::chrono::seconds kLookEvery{1};
constexpr unsigned kFatalStrikes = 4;
constexpr uint64_t kFewestFaults = 8;

// Too little for a program's working pages, once the page tables have had their share.
uint64_t brim_of(uint64_t limit) {
  return limit - limit / 128 - std::min(limit / 8, uint64_t{16} << 20);
}

}  // namespace

ThrashDetector::ThrashDetector(const Options& options)
    : given_limit_(options.cgroup_memory),
      limit_file_(open_memory_file(options.cgroup, "memory.max", "memory.limit_in_bytes")) {}

// A microVM's is set after the guest has started.
uint64_t ThrashDetector::limit() const {
  std::array<char, 32> text{};
  if (!limit_file_ || ::pread(*limit_file_, text.data(), text.size() - 1, 0) <= 0)
    return given_limit_;
  return to_number(text.data());
}

void ThrashDetector::expect(bool has_work) {
  const bool is_wanted = has_work && (given_limit_ || limit_file_);
  due_ = is_wanted ? std::min(due_, Clock::now() + kLookEvery) : Clock::time_point::max();
}

pid_t ThrashDetector::look(uint64_t file_bytes) {
  due_ = Clock::time_point::max();
  const uint64_t brim = brim_of(limit());
  if (brim == 0) return 0;
  std::vector<ProcessInfo> processes = descendants();
  uint64_t faults = 0;
  for (const ProcessInfo& process : processes) faults += process.major_faults;
  const bool is_faulting = faults >= std::exchange(faults_, faults) + kFewestFaults;
  const bool is_full =
      is_faulting && file_bytes + memory_held(processes, brim - std::min(brim, file_bytes)) > brim;
  strikes_ = is_full ? strikes_ + 1 : 0;
  if (strikes_ < kFatalStrikes) return 0;
  strikes_ = 0;
  return largest(processes);
}

}  // namespace sandhost::guest
