#include "container/inspection.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include "posix/fd.hpp"
#include "posix/files.hpp"
#include "posix/strings.hpp"

namespace sandhost::guest {
namespace {

constexpr uint64_t kNoLimit = UINT64_MAX;
// systemd rounds a CPU quota up to a whole percent.
constexpr uint64_t kSpareMillicpus = 10;

// gVisor can be installed under any runtime name, but its kernel always reports this build date.
bool is_gvisor_kernel() {
  utsname kernel{};
  return ::uname(&kernel) == 0 && std::strstr(kernel.version, "Jan 10 15:06:54 PST 2016");
}

// Returns the guest's cgroup under the v1 controller of this name, or under v2 if the name is
// empty.
std::string own_cgroup(const std::string& controller) {
  for (const std::string& line : split(read_file("/proc/self/cgroup"), '\n')) {
    const size_t first = line.find(':');
    const size_t second = line.find(':', first + 1);
    const std::string names = "," + line.substr(first + 1, second - first - 1) + ",";
    if (names.find("," + controller + ",") != std::string::npos) return line.substr(second + 1);
  }
  return {};
}

// Returns the limit in one of a cgroup's files, with a CPU quota in thousandths of a CPU. A file
// that a policy makes unreadable gives zero, so the check passes and the engine is trusted.
uint64_t limit_in(const std::string& folder, const char* file) {
  const std::string path = folder + "/" + file;
  if (::access(path.c_str(), F_OK) < 0) return kNoLimit;
  const std::string text = read_file(path);
  if (text.starts_with("max") || text.starts_with('-')) return kNoLimit;
  if (!std::string_view(file).starts_with("cpu")) return to_number(text);
  const size_t space = text.find(' ');
  const uint64_t period = to_number(
      space == std::string::npos ? read_file(folder + "/cpu.cfs_period_us") : text.substr(space));
  return period ? to_number(text) * 1000 / period : 0;
}

// Returns the lowest limit on the guest's cgroup and its ancestors. An engine may mount either the
// guest's cgroup alone or the whole tree, and walking up the path finds the limit in both cases.
uint64_t cgroup_limit(const std::string& cgroups, const char* controller, const char* in_v2,
                      const char* in_v1) {
  const bool is_v2 = ::access((cgroups + "/cgroup.controllers").c_str(), F_OK) == 0;
  const std::string top = is_v2 ? cgroups : cgroups + "/" + controller;
  uint64_t lowest = kNoLimit;
  for (std::string path = own_cgroup(is_v2 ? "" : controller);; path.erase(path.rfind('/'))) {
    lowest = std::min(lowest, limit_in(top + path, is_v2 ? in_v2 : in_v1));
    if (!path.starts_with('/')) return lowest;
  }
}

// Returns the most CPU that code could use by widening its affinity, which a VM or a cpuset may
// bound.
uint64_t reachable_millicpus() {
  cpu_set_t usual;
  cpu_set_t widest;
  std::memset(&widest, 0xff, sizeof widest);
  if (::sched_getaffinity(0, sizeof usual, &usual) < 0) return kNoLimit;
  ::sched_setaffinity(0, sizeof widest, &widest);
  ::sched_getaffinity(0, sizeof widest, &widest);
  ::sched_setaffinity(0, sizeof usual, &usual);
  return CPU_COUNT(&widest) * uint64_t{1000};
}

void refuse_if_required(const GuestOptions& options, const std::string& limit, const char* why,
                        protocol::Hello& hello) {
  if (!hello.refusal.empty() || std::ranges::count(options.required_limits, limit) == 0) return;
  hello.refusal = "it cannot enforce the limit `" + limit + "`, because " + why +
                  ". Mend that, take the limit out, or run without it by setting "
                  "`allow_unenforced: [" +
                  limit + "]`";
}

void report_unenforced(const GuestOptions& options, const std::string& limit, const char* why,
                       protocol::Hello& hello) {
  hello.limits.push_back(limit + "=");
  refuse_if_required(options, limit, why, hello);
}

void inspect_cgroups(GuestOptions& options, protocol::Hello& hello) {
  constexpr const char* kDropped = "the engine did not put it on the sandbox's cgroup";
  const std::string cgroups = options.cgroup;
  if (options.expected_memory && cgroup_limit(cgroups, "memory", "memory.max",
                                              "memory.limit_in_bytes") > options.expected_memory) {
    options.watch_memory = options.expected_memory;
    // The cgroup may be shared with other sandboxes, so its kills must not be reported as this
    // one's.
    options.cgroup.clear();
    hello.limits.emplace_back("memory=measured many times a second");
  }
  // RLIMIT_NPROC is no substitute, because an engine's sandboxes share one user.
  if (options.expected_processes &&
      cgroup_limit(cgroups, "pids", "pids.max", "pids.max") > options.expected_processes) {
    report_unenforced(options, "processes", kDropped, hello);
  }
  const uint64_t most = options.expected_millicpus + kSpareMillicpus;
  if (options.expected_millicpus &&
      cgroup_limit(cgroups, "cpu", "cpu.max", "cpu.cfs_quota_us") > most) {
    hello.limits.emplace_back("cpus=");
    if (reachable_millicpus() > most) refuse_if_required(options, "cpus", kDropped, hello);
  }
}

// Decodes a path from mountinfo, which writes a space or a similar character as a backslash and
// three octal digits.
std::string mount_point_of(std::string field) {
  for (size_t at = 0; (at = field.find('\\', at)) != std::string::npos; ++at)
    field.replace(at, 4, 1, static_cast<char>(to_number(field.substr(at + 1, 3), 8)));
  return field;
}

// Every mount that the user asks for is read-only, so a writable mount below one is a hole in the
// sandbox. Any other folder that code can write to, such as an image's VOLUME, must count against
// the disk limit.
void inspect_mounts(GuestOptions& options, protocol::Hello& hello) {
  Strings read_only;
  Strings writable;
  for (const std::string& line : split(read_file("/proc/self/mountinfo"), '\n')) {
    const Strings fields = split(line, ' ');
    if (fields.size() < 6) continue;
    const std::string path = mount_point_of(fields[4]);
    bool is_usual = path == "/";
    for (const char* usual : {"/proc", "/sys", "/dev", "/tmp", "/workspace", "/sandbox"})
      is_usual |= is_within(path, usual);
    if (is_usual) continue;
    // A later mount hides an earlier one in the same place.
    std::erase(read_only, path);
    std::erase(writable, path);
    (fields[5].starts_with("ro") ? read_only : writable).push_back(path);
  }
  for (const std::string& path : writable) {
    // The engine's own files, such as /etc/hosts, are root's, and code cannot write them.
    struct stat status{};
    if (::stat(path.c_str(), &status) < 0) continue;
    const bool can_write = ::access(path.c_str(), W_OK) == 0;
    if (!can_write && (errno == EROFS || !S_ISDIR(status.st_mode))) continue;
    for (const std::string& above : read_only) {
      if (!hello.refusal.empty() || !is_within(path, above)) continue;
      hello.refusal = "the engine left " + path + " writable, below the read-only mount ";
      hello.refusal += above +
                       "; give it an entry of its own in `mounts`, or mount a folder that has no "
                       "mount below it";
    }
    if (can_write) options.writable_mounts.push_back(path);
  }
}

}  // namespace

void inspect_container(GuestOptions& options, protocol::Hello& hello) {
  if (options.checks_mounts) inspect_mounts(options, hello);
  // Every container plugin passes --seal, so the flag also says that the guest is in a container.
  if (!options.seal) return;
  // gVisor only imitates cgroups, and its files say nothing about the real ones on the node.
  if (!options.on_gvisor && !is_gvisor_kernel()) inspect_cgroups(options, hello);
  if (Fd(::open("/proc", O_RDONLY | O_CLOEXEC)) && ::access("/proc/self", F_OK) == 0) return;
  constexpr const char* kProcHidden =
      "the policy hides /proc, where the code's processes are found (add /proc to "
      "filesystem_policy.read_only)";
  if (options.watch_memory) report_unenforced(options, "memory", kProcHidden, hello);
  if (options.watch_disk) report_unenforced(options, "disk", kProcHidden, hello);
  hello.warning = std::string(
                      "memory and disk are not limited, and a timeout may leave child processes "
                      "running, because ") +
                  kProcHidden;
}

}  // namespace sandhost::guest
