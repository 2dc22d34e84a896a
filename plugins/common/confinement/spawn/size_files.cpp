#include "common/confinement/spawn/size_files.hpp"

#include <fcntl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include <string>
#include <utility>
#include <vector>

#include "common/confinement/protocol/helper_config.hpp"
#include "posix/error.hpp"
#include "posix/files.hpp"
#include "posix/strings.hpp"
#include "seccomp/size_calls.hpp"

namespace sandhost::bundled::confinement {
namespace {

constexpr const char* kCpuFolder = "/sys/devices/system/cpu";
constexpr uint64_t kShownPeriod = 100'000;

// Builds the stand-ins on a tmpfs at kCgroupPath, where a cgroup's files belong anyway.
class SizeFiles {
 public:
  SizeFiles() {
    check(::mount("tmpfs", kCgroupPath, "tmpfs", MS_NOSUID | MS_NODEV | MS_NOEXEC, "mode=0755"),
          kCgroupPath);
    top_.reset(check(::open(kCgroupPath, O_PATH | O_CLOEXEC), kCgroupPath));
  }

  void add_folder(const std::string& name) const {
    check(::mkdirat(top_.get(), name.c_str(), 0755), name);
  }

  void add_file(const std::string& name, const std::string& line) const {
    const int flags = O_WRONLY | O_CREAT | O_CLOEXEC;
    const Fd file(check(::openat(top_.get(), name.c_str(), flags, 0644), name));
    write_all(file.get(), line + "\n", name);
  }

  // Makes finish() mount `source` at `target`. A relative path is one of the stand-ins.
  void add_mount(const std::string& source, const std::string& target) {
    mounts_.emplace_back(absolute(source), absolute(target));
  }

  // A mount that is made from the read-only view is read-only too.
  Fd finish() && {
    check(::mount(kCgroupPath, kCgroupPath, nullptr, MS_BIND, nullptr), kCgroupPath);
    check(::mount(nullptr, kCgroupPath, nullptr,
                  MS_REMOUNT | MS_BIND | MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC, nullptr),
          kCgroupPath);
    for (const auto& [source, target] : mounts_)
      check(::mount(source.c_str(), target.c_str(), nullptr, MS_BIND | MS_REC, nullptr), target);
    return std::move(top_);
  }

  static std::string absolute(const std::string& path) {
    return path.starts_with('/') ? path : kCgroupPath + ("/" + path);
  }

 private:
  Fd top_;
  std::vector<std::pair<std::string, std::string>> mounts_;
};

// Programs choose between the two versions' names by /proc/self/cgroup, or try both.
void add_cgroup_limits(const SizeFiles& files, const SpawnOptions& options) {
  if (const uint64_t bytes = options.shown.memory_bytes) {
    files.add_folder("memory");
    for (const char* name :
         {"memory.max", "memory/memory.limit_in_bytes", "memory/memory.soft_limit_in_bytes"}) {
      files.add_file(name, std::to_string(bytes));
    }
    files.add_file("memory.high", "max");
    files.add_file("memory.current", "0");
  }
  if (options.millicpus) {
    const std::string quota = std::to_string(options.millicpus * kShownPeriod / 1000);
    files.add_folder("cpu");
    files.add_file("cpu.max", quota + " " + std::to_string(kShownPeriod));
    files.add_file("cpu/cpu.cfs_quota_us", quota);
    files.add_file("cpu/cpu.cfs_period_us", std::to_string(kShownPeriod));
  }
}

// Returns the numbers of the CPUs in `set`.
std::vector<size_t> members_of(const cpu_set_t& set) {
  std::vector<size_t> cpus;
  for (size_t cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &set)) cpus.push_back(cpu);
  }
  return cpus;
}

// Returns a list in the kernel's form, such as "0-1,7".
std::string cpu_list(const std::vector<size_t>& cpus) {
  Strings ranges;
  for (size_t first = 0, last = 0; first < cpus.size(); first = ++last) {
    while (last + 1 < cpus.size() && cpus[last + 1] == cpus[last] + 1) ++last;
    ranges.push_back(std::to_string(cpus[first]));
    if (last != first) ranges.back().append("-").append(std::to_string(cpus[last]));
  }
  return join(ranges, ",");
}

// Repeats the description of one CPU, so that each is a core of its own in one package.
std::string cpuinfo_for(const std::vector<size_t>& cpus, const std::string& description) {
  const Strings lines = split(description, '\n');
  Strings blocks;
  for (const size_t cpu : cpus) {
    std::string& block = blocks.emplace_back();
    for (const std::string& line : lines) {
      const std::string label = line.substr(0, line.find(':'));
      const std::string name = trimmed(label);
      if (name == "processor" || name == "core id" || name.ends_with("apicid")) {
        block.append(label).append(": ").append(std::to_string(cpu));
      } else if (name == "siblings" || name == "cpu cores") {
        block.append(label).append(": ").append(std::to_string(cpus.size()));
      } else {
        block += line;
      }
      block += '\n';
    }
  }
  return join(blocks, "\n");
}

// The other CPUs appear to be absent. `possible` stays, because a thread may run on any of those,
// and programs size their tables for each CPU by it.
void add_cpu_folder(SizeFiles& files, const std::vector<size_t>& cpus) {
  const std::string real = kCpuFolder + std::string("/");
  files.add_folder(".cpus");
  for (const std::string name : {"online", "present"})
    files.add_file(".cpus/" + name, cpu_list(cpus));
  for (const std::string name : {"possible", "kernel_max"})
    files.add_file(".cpus/" + name, trimmed(read_file(real + name)));
  for (const size_t cpu : cpus) {
    const std::string name = "cpu" + std::to_string(cpu);
    files.add_folder(".cpus/" + name);
    if (::access((real + name).c_str(), F_OK) == 0) files.add_mount(real + name, ".cpus/" + name);
  }
  // Libraries look for the sizes of the caches under the first CPU.
  if (cpus.at(0) != 0 && ::access((real + "cpu0/cache").c_str(), F_OK) == 0) {
    for (const char* name : {".cpus/cpu0", ".cpus/cpu0/cache"}) files.add_folder(name);
    files.add_mount(real + "cpu0/cache", ".cpus/cpu0/cache");
  }
  files.add_mount(".cpus", kCpuFolder);
}

}  // namespace

Fd mount_size_files(const SpawnRequest& request) {
  const SpawnOptions& options = request.options;
  const bool hides_cpus = !request.cpu_description.empty();
  const bool has_cpu_folder = hides_cpus && ::access(kCpuFolder, F_OK) == 0;
  const std::vector<size_t> cpus =
      members_of(seccomp::shown_cpus(options.allowed_cpus, options.shown));
  SizeFiles files;
  add_cgroup_limits(files, options);
  // A template's forks need its /proc to be whole, and need the folders of the other CPUs.
  if (options.is_template) {
    files.add_file("online", cpu_list(cpus));
    if (has_cpu_folder) files.add_mount("online", kCpuFolder + std::string("/online"));
    return std::move(files).finish();
  }
  if (hides_cpus || options.is_memory_measured) {
    files.add_folder(".machine");
    check(::mount("/proc", SizeFiles::absolute(".machine").c_str(), nullptr, MS_BIND, nullptr),
          "/proc");
  }
  // The guest fills in `meminfo` and `stat` before any code runs.
  if (options.shown.memory_bytes) {
    files.add_file("meminfo", "");
    files.add_mount("meminfo", "/proc/meminfo");
  }
  if (hides_cpus) {
    files.add_file("stat", "");
    files.add_mount("stat", "/proc/stat");
    files.add_file("cpuinfo", cpuinfo_for(cpus, request.cpu_description));
    files.add_mount("cpuinfo", "/proc/cpuinfo");
  }
  if (has_cpu_folder) add_cpu_folder(files, cpus);
  return std::move(files).finish();
}

}  // namespace sandhost::bundled::confinement
