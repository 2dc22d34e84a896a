#include "common/confinement/client/cgroups.hpp"

#include <fcntl.h>
#include <sys/random.h>
#include <sys/stat.h>

#include <sandhost/plugin.hpp>

#include <algorithm>
#include <array>
#include <cerrno>
#include <system_error>

#include "common/confinement/client/cgroup_marks.hpp"

namespace sandhost::bundled::local {
namespace {

constexpr std::string_view kPrefix = "sandhost-";
constexpr uint64_t kPeriodMicroseconds = 100000;

struct Controller {
  std::string_view name;
  uint32_t limit;
};
constexpr std::array<Controller, 3> kControllers{{{"memory", SANDHOST_LIMIT_MEMORY},
                                                  {"pids", SANDHOST_LIMIT_PROCESSES},
                                                  {"cpu", SANDHOST_LIMIT_CPUS}}};

uint32_t limits_named(const Strings& controllers) {
  uint32_t limits = 0;
  for (const Controller& each : kControllers) {
    if (std::ranges::find(controllers, each.name) != controllers.end()) limits |= each.limit;
  }
  return limits;
}

struct Hierarchy {
  std::string own_folder;
  bool is_top;
  // Zero for cgroup v2.
  uint32_t v1_limits;
};

// This process's cgroups, where they are mounted and could limit something.
std::vector<Hierarchy> own_hierarchies() {
  const Strings memberships = split(read_file("/proc/self/cgroup"), '\n');
  std::vector<Hierarchy> found;
  for (const std::string& line : split(read_file("/proc/self/mountinfo"), '\n')) {
    const size_t dash = line.find(" - cgroup");
    if (dash == std::string::npos) continue;
    const Strings mount = split(line, ' ');
    const bool is_v2 = line.compare(dash, 11, " - cgroup2 ") == 0;
    const uint32_t limits = is_v2 ? 0 : limits_named(split(mount.back(), ','));
    if (!is_v2 && limits == 0) continue;
    const std::string root = mount.at(3) == "/" ? "" : mount.at(3);
    for (const std::string& membership : memberships) {
      const size_t first = membership.find(':') + 1;
      const size_t second = membership.find(':', first);
      const Strings controllers = split(membership.substr(first, second - first), ',');
      const std::string path = membership.substr(second + 1);
      if (controllers.empty() != is_v2 || limits_named(controllers) != limits) continue;
      if (!is_within(path, root)) continue;
      const std::string below = path == "/" ? "" : path.substr(root.size());
      found.push_back({mount.at(4) + below, below.empty(), limits});
    }
  }
  return found;
}

}  // namespace

CgroupFolder::CgroupFolder(std::string path) : path_(std::move(path)) {
  check(::mkdir(path_.c_str(), 0755), "cannot make the cgroup " + path_);
}

CgroupFolder::~CgroupFolder() {
  // A process counts for a moment after its exit has been reported.
  for (int tries = 0; !path_.empty() && tries < 200; ++tries) {
    if (::rmdir(path_.c_str()) == 0 || errno != EBUSY) return;
    ::usleep(500);
  }
}

uint32_t SandboxCgroups::out_of_memory_kills() const {
  constexpr std::string_view kKey = "\noom_kill ";
  const std::string events = read_file(events_file);
  const size_t at = events.find(kKey);
  return at == std::string::npos
             ? 0
             : static_cast<uint32_t>(std::stoul(events.substr(at + kKey.size())));
}

Cgroups::Cgroups(const std::string& where) {
  if (where == "none") return;
  if (where != "auto") {
    if (claim_v2(where)) return;
    throw plugin::Error(SANDHOST_MISCONFIGURED,
                        "cannot make cgroups under '" + where +
                            "': it must be a cgroup v2 folder that this user may write to, with "
                            "controllers in its cgroup.subtree_control. Or set `cgroup` to auto");
  }
  for (const Hierarchy& each : own_hierarchies()) {
    if (each.v1_limits != 0) {
      const bool has_quotas = ::access((each.own_folder + "/cpu.cfs_quota_us").c_str(), F_OK) == 0;
      claim(each.own_folder, false,
            each.v1_limits & ~limits() & ~(has_quotas ? 0U : unsigned{SANDHOST_LIMIT_CPUS}));
    } else if (!claim_v2(each.own_folder) && !each.is_top) {
      // A v2 cgroup that holds processes cannot limit its children, so ours go beside it.
      claim_v2(each.own_folder.substr(0, each.own_folder.rfind('/')));
    }
  }
}

bool Cgroups::claim_v2(const std::string& parent) {
  std::string offered = read_file(parent + "/cgroup.subtree_control");
  std::erase(offered, '\n');
  const uint32_t wanted = limits_named(split(offered, ' ')) & ~limits();
  if (::access((parent + "/cgroup.procs").c_str(), W_OK) < 0 || !claim(parent, true, wanted)) {
    return false;
  }
  std::string enable;
  for (const Controller& each : kControllers) {
    if (wanted & each.limit) enable += "+" + std::string(each.name) + " ";
  }
  if (write_setting(branches_.back().lock.get(), "cgroup.subtree_control", enable)) return true;
  branches_.pop_back();
  return false;
}

bool Cgroups::claim(const std::string& parent, bool is_v2, uint32_t limits) {
  if (limits == 0 || ::access(parent.c_str(), W_OK) < 0) return false;
  uint32_t unique = 0;
  std::ignore = ::getrandom(&unique, sizeof unique, 0);
  try {
    CgroupFolder folder(parent + "/" + std::string(kPrefix) + std::to_string(::getpid()) + "-" +
                        std::to_string(unique));
    Fd lock(check(::open(folder.path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC), "open"));
    mark_branch(lock);
    branches_.push_back({std::move(folder), std::move(lock), is_v2, limits});
    return true;
  } catch (const std::system_error&) {
    return false;
  }
}

uint32_t Cgroups::limits() const {
  uint32_t all = 0;
  for (const Branch& branch : branches_) all |= branch.limits;
  return all;
}

std::string Cgroups::describe(uint32_t limit) const {
  const bool is_v2 = std::ranges::any_of(
      branches_, [&](const Branch& branch) { return branch.is_v2 && (branch.limits & limit); });
  return is_v2 ? "cgroup v2" : "cgroup v1";
}

Strings Cgroups::paths() const {
  Strings all;
  for (const Branch& branch : branches_) all.push_back(branch.folder.path());
  return all;
}

void Cgroups::set_limits(const Branch& branch, const std::string& path,
                         const sandhost_sandbox_spec& spec) {
  const auto set = [&](const char* name, const std::string& value, bool optional = false) {
    const std::string file = path + "/" + name;
    if (!write_setting(AT_FDCWD, file, value) && !optional) {
      fail("cannot set " + file + " to " + value);
    }
  };
  if ((branch.limits & SANDHOST_LIMIT_MEMORY) && spec.memory_bytes) {
    const std::string bytes = std::to_string(spec.memory_bytes);
    set(branch.is_v2 ? "memory.max" : "memory.limit_in_bytes", bytes);
    if (!branch.is_v2) set("memory.swappiness", "0", true);
    // Absent where swap is not accounted.
    set(branch.is_v2 ? "memory.swap.max" : "memory.memsw.limit_in_bytes",
        branch.is_v2 ? "0" : bytes, true);
  }
  if ((branch.limits & SANDHOST_LIMIT_PROCESSES) && spec.processes) {
    set("pids.max", std::to_string(spec.processes));
  }
  if ((branch.limits & SANDHOST_LIMIT_CPUS) && spec.millicpus) {
    const std::string quota = std::to_string(kPeriodMicroseconds * spec.millicpus / 1000);
    // Cgroup v1 refuses more than the parent's quota, which then holds anyway.
    set(branch.is_v2 ? "cpu.max" : "cpu.cfs_quota_us", quota, !branch.is_v2);
  }
}

SandboxCgroups Cgroups::make(const sandhost_sandbox_spec& spec) const {
  SandboxCgroups made;
  for (const Branch& branch : branches_) {
    const std::string path = branch.folder.path() + "/" + std::string(plugin::view(spec.id));
    made.folders.emplace_back(path);
    set_limits(branch, path, spec);
    // Moving one thread by `tasks` spares a machine-wide lock that takes milliseconds.
    const std::string door = path + (branch.is_v2 ? "/cgroup.procs" : "/tasks");
    made.doors.emplace_back(check(::open(door.c_str(), O_WRONLY | O_CLOEXEC), door));
    if (branch.limits & SANDHOST_LIMIT_MEMORY) {
      made.events_file = path + (branch.is_v2 ? "/memory.events" : "/memory.oom_control");
    }
  }
  return made;
}

}  // namespace sandhost::bundled::local
