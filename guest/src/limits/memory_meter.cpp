#include "limits/memory_meter.hpp"

#include <sys/msg.h>
#include <sys/resource.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <unistd.h>

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "limits/sockets.hpp"
#include "limits/tmpfs.hpp"
#include "posix/files.hpp"

namespace sandhost::guest {
namespace {

// These are rough sizes of what the kernel holds for one object of each kind.
constexpr uint64_t kThreadBytes = uint64_t{24} << 10;
constexpr uint64_t kDescriptorBytes = 1024;
constexpr uint64_t kMappingBytes = 256;
constexpr uint64_t kMessageBytes = 128;
constexpr uint64_t kSemaphoreBytes = 128;
constexpr uint64_t kPagesInPipe = 16;

uint64_t page_bytes() {
  return static_cast<uint64_t>(::getpagesize());
}

// How much shared and kernel memory the whole machine is using, in bytes.
struct MachineMemory {
  int64_t shared;
  int64_t kernel;
};

MachineMemory machine_memory(const std::string& meminfo) {
  const std::string counts = read_file(meminfo);
  const auto bytes = [&](std::string_view key) {
    return static_cast<int64_t>(number_after(counts, key) << 10);
  };
  int64_t kernel = bytes("MemTotal:");
  for (const char* other : {"MemFree:", "Buffers:", "\nCached:", "AnonPages:", "SReclaimable:"}) {
    kernel -= bytes(other);
  }
  return {bytes("\nShmem:"), kernel};
}

// Where System V objects are denied, the calls fail and leave zeros, which is the right answer.
uint64_t system_v_bytes() {
  shm_info segments{};
  msginfo queues{};
  seminfo sets{};
  ::shmctl(0, SHM_INFO, reinterpret_cast<shmid_ds*>(&segments));
  ::msgctl(0, MSG_INFO, reinterpret_cast<msqid_ds*>(&queues));
  ::semctl(0, 0, SEM_INFO, &sets);
  const auto count = [](int number) { return static_cast<uint64_t>(number); };
  return ((segments.shm_rss + segments.shm_swp) * page_bytes()) + count(queues.msgtql) +
         (count(queues.msgmap) * kMessageBytes) + (count(sets.semaem) * kSemaphoreBytes) +
         (count(segments.used_ids + queues.msgpool + sets.semusz) * kInodeBytes);
}

uint64_t status_field(pid_t thread, std::string_view key) {
  return number_after(read_file("/proc/" + std::to_string(thread) + "/status"), key);
}

// Adds the processes' memory to `shared` and `kernel`. Shared memory that a process maps is in both
// figures, and must count only once.
uint64_t total_with(std::vector<ProcessInfo>& processes, uint64_t shared, uint64_t kernel,
                    uint64_t limit) {
  const uint64_t held = total_memory(processes, limit - std::min(limit, shared + kernel));
  uint64_t mapped = 0;
  for (const ProcessInfo& process : processes) mapped += process.shared_bytes;
  return held + (shared - std::min(shared, mapped)) + kernel;
}

}  // namespace

// On gVisor, a process's own figure includes mapped files. The total in /proc/meminfo leaves those
// out and includes tmpfs, which is what the limit needs.
uint64_t memory_on_gvisor() {
  return number_after(read_file("/proc/meminfo"), "AnonPages:") << 10;
}

MemoryMeter::MemoryMeter(const GuestOptions& options, Strings folders)
    : has_namespaces_(options.landlock_fd < 0),
      meminfo_(options.machine_proc() + "/meminfo"),
      folders_(with_usual_tmpfs_folders(std::move(folders), options)) {}

void MemoryMeter::start() {
  const MachineMemory machine = machine_memory(meminfo_);
  shared_mappings_.start_at(machine.shared);
  hidden_buffers_.start_at(machine.kernel);
}

uint64_t MemoryMeter::stored_bytes() const {
  uint64_t total = has_namespaces_ ? system_v_bytes() : 0;
  for (const OwnTmpfs& tmpfs : find_own_tmpfs(folders_))
    total += tmpfs.data_bytes + (tmpfs.files * kInodeBytes);
  return total;
}

// A shared mapping keeps its pages even after they have left every page table, so the resident
// sizes can miss them.
uint64_t MemoryMeter::shared_mapping_bytes(const std::vector<ProcessInfo>& processes,
                                           const OpenFiles& files, int64_t level) {
  // Only a page fault adds a page to a mapping, so the count of faults bounds the growth.
  rusage reaped{};
  ::getrusage(RUSAGE_CHILDREN, &reaped);
  auto faults = static_cast<uint64_t>(reaped.ru_minflt);
  for (const ProcessInfo& process : processes) faults += process.minor_faults;
  const uint64_t new_faults = faults - std::min(faults, std::exchange(faults_, faults));

  HiddenUsageEstimator::Extents mappings = files.shared_mappings;
  if (!files.unreadable.empty()) mappings[0] = HiddenUsageEstimator::kUnknownExtent;
  return shared_mappings_.estimate(mappings, level, new_faults * page_bytes());
}

uint64_t MemoryMeter::buffer_bytes(const OpenFiles& files, int64_t level) {
  const std::optional<NetworkUsage> counted = has_namespaces_ ? measure_network() : std::nullopt;
  const NetworkUsage network = counted.value_or(NetworkUsage{.other_sockets = files.sockets});
  const uint64_t pipe_bytes = kPagesInPipe * page_bytes();
  const uint64_t unseen_file_bytes = counted ? pipe_bytes : full_socket_bytes();

  HiddenUsageEstimator::Extents hidden;
  for (const pid_t thread : files.unreadable) {
    hidden[thread] = status_field(thread, "\nFDSize:") * unseen_file_bytes;
  }
  // A socket that is in flight may itself carry any number of others.
  if (!counted && files.in_flight > 0) hidden[0] = HiddenUsageEstimator::kUnknownExtent;
  return network.queued_bytes + (network.other_sockets * full_socket_bytes()) +
         (files.pipes * pipe_bytes) + (files.in_flight * unseen_file_bytes) +
         hidden_buffers_.estimate(hidden, level, 0);
}

uint64_t MemoryMeter::measure(std::vector<ProcessInfo>& processes, OpenFileScanner& scanner,
                              uint64_t stored, uint64_t limit) {
  uint64_t kernel = 0;
  uint64_t most_private = 0;
  for (ProcessInfo& process : processes) {
    const std::string status = read_file(process.proc_folder() + "status");
    const auto bytes = [&](std::string_view key) { return number_after(status, key) << 10; };
    const uint64_t private_bytes = bytes("\nRssAnon:") + bytes("\nVmSwap:");
    // Leaving out the mapped files often keeps the total low enough to avoid the slow, exact count.
    if (private_bytes > 0) process.resident_bytes = private_bytes + bytes("\nRssShmem:");
    most_private = std::max(most_private, private_bytes);
    kernel += bytes("\nVmPTE:") + (process.threads * kThreadBytes);
  }
  // The rest of the measurement is slow, and must not delay a kill that is already due.
  if (const uint64_t least = most_private + stored + kernel; least > limit) return least;
  const MachineMemory machine = machine_memory(meminfo_);
  const OpenFiles& files = scanner.scan(processes);
  kernel += buffer_bytes(files, machine.kernel) + files.watch_bytes +
            (files.descriptors * kDescriptorBytes) + (files.mappings * kMappingBytes);
  const uint64_t in_mappings =
      shared_mapping_bytes(processes, files, machine.shared - static_cast<int64_t>(stored));
  return total_with(processes, stored + in_mappings, kernel, limit);
}

uint64_t MemoryMeter::measure_with_network(std::vector<ProcessInfo>& processes,
                                           uint64_t limit) const {
  const uint64_t queued = measure_network().value_or(NetworkUsage()).queued_bytes;
  if (queued == 0) return 0;
  processes = descendants();
  return total_with(processes, stored_bytes(), queued, limit);
}

}  // namespace sandhost::guest
