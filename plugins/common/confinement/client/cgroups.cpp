#include "common/confinement/client/cgroups.hpp"

#include <fcntl.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include <sandhost/plugin.hpp>

#include <algorithm>
#include <array>
#include <cerrno>
#include <string_view>
#include <system_error>
#include <tuple>

#include "common/confinement/cleanup/cgroups.hpp"
#include "posix/error.hpp"
#include "posix/files.hpp"
#include "posix/linux/files.hpp"

namespace sandhost::bundled::confinement {
namespace {

constexpr uint64_t kPeriodMicroseconds = 100000;

struct CgroupController {
  std::string_view name;
  uint32_t limit;
};
constexpr std::array<CgroupController, 3> kControllers{{{"memory", SANDHOST_LIMIT_MEMORY},
                                                        {"pids", SANDHOST_LIMIT_PROCESSES},
                                                        {"cpu", SANDHOST_LIMIT_CPUS}}};

uint32_t limits_named(const Strings& controllers) {
  uint32_t limits = 0;
  for (const CgroupController& each : kControllers) {
    if (std::ranges::find(controllers, each.name) != controllers.end()) limits |= each.limit;
  }
  return limits;
}

struct CgroupHierarchy {
  std::string own_folder;
  bool is_root;
  // The limits that a v1 hierarchy has controllers for. It is zero for cgroup v2.
  uint32_t v1_limits;
};

// Returns this process's cgroup in each mounted hierarchy that could limit something.
std::vector<CgroupHierarchy> own_hierarchies() {
  const Strings memberships = split(read_file("/proc/self/cgroup"), '\n');
  std::vector<CgroupHierarchy> found;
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
  // A process stays in its cgroup for a moment after its exit has been reported.
  for (int tries = 0; !path_.empty() && tries < 200; ++tries) {
    if (::rmdir(path_.c_str()) == 0 || errno != EBUSY) return;
    ::usleep(500);
  }
}

uint32_t SandboxCgroups::out_of_memory_kills() const {
  return static_cast<uint32_t>(number_after(read_file(events_file), "\noom_kill "));
}

BackendCgroups::BackendCgroups(const std::string& where) {
  if (where == "none") return;
  if (where != "auto") {
    if (add_v2_parent(where)) return;
    throw plugin::Error(SANDHOST_MISCONFIGURED,
                        "cannot make cgroups under '" + where +
                            "': it must be a cgroup v2 folder that this user may write to, with "
                            "controllers in its cgroup.subtree_control. Or set `cgroup` to auto");
  }
  for (const CgroupHierarchy& each : own_hierarchies()) {
    if (each.v1_limits != 0) {
      const bool has_quotas = ::access((each.own_folder + "/cpu.cfs_quota_us").c_str(), F_OK) == 0;
      add_parent(each.own_folder, false,
                 each.v1_limits & ~limits() & ~(has_quotas ? 0U : unsigned{SANDHOST_LIMIT_CPUS}));
    } else if (!add_v2_parent(each.own_folder) && !each.is_root) {
      // A v2 cgroup that holds processes cannot limit its children, so the backend's goes beside
      // it.
      add_v2_parent(each.own_folder.substr(0, each.own_folder.rfind('/')));
    }
  }
}

bool BackendCgroups::add_v2_parent(const std::string& outer) {
  std::string offered = read_file(outer + "/cgroup.subtree_control");
  std::erase(offered, '\n');
  const uint32_t wanted = limits_named(split(offered, ' ')) & ~limits();
  if (::access((outer + "/cgroup.procs").c_str(), W_OK) < 0 || !add_parent(outer, true, wanted)) {
    return false;
  }
  std::string enable;
  for (const CgroupController& each : kControllers) {
    if (wanted & each.limit) enable += "+" + std::string(each.name) + " ";
  }
  if (write_kernel_file(parents_.back().lock.get(), "cgroup.subtree_control", enable)) return true;
  parents_.pop_back();
  return false;
}

bool BackendCgroups::add_parent(const std::string& outer, bool is_v2, uint32_t limits) {
  if (limits == 0 || ::access(outer.c_str(), W_OK) < 0) return false;
  uint32_t unique = 0;
  std::ignore = ::getrandom(&unique, sizeof unique, 0);
  try {
    CgroupFolder folder(outer + "/" + std::string(kCgroupPrefix) + std::to_string(::getpid()) +
                        "-" + std::to_string(unique));
    Fd lock(check(::open(folder.path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC), "open"));
    mark_cgroup(lock);
    parents_.push_back({std::move(folder), std::move(lock), is_v2, limits});
    return true;
  } catch (const std::system_error&) {
    return false;
  }
}

uint32_t BackendCgroups::limits() const {
  uint32_t all = 0;
  for (const ParentCgroup& parent : parents_) all |= parent.limits;
  return all;
}

std::string BackendCgroups::describe(uint32_t limit) const {
  const bool is_v2 = std::ranges::any_of(parents_, [&](const ParentCgroup& parent) {
    return parent.is_v2 && (parent.limits & limit);
  });
  return is_v2 ? "cgroup v2" : "cgroup v1";
}

Strings BackendCgroups::paths() const {
  Strings all;
  for (const ParentCgroup& parent : parents_) all.push_back(parent.folder.path());
  return all;
}

void BackendCgroups::set_limits(const ParentCgroup& parent, const std::string& path,
                                const sandhost_sandbox_spec& spec) {
  const auto set = [&](const char* name, const std::string& value, bool optional = false) {
    const std::string file = path + "/" + name;
    if (!write_kernel_file(AT_FDCWD, file, value) && !optional) {
      fail("cannot set " + file + " to " + value);
    }
  };
  if ((parent.limits & SANDHOST_LIMIT_MEMORY) && spec.memory_bytes) {
    const std::string bytes = std::to_string(spec.memory_bytes);
    set(parent.is_v2 ? "memory.max" : "memory.limit_in_bytes", bytes);
    if (!parent.is_v2) set("memory.swappiness", "0", true);
    // The file is missing where the kernel does not account for swap.
    set(parent.is_v2 ? "memory.swap.max" : "memory.memsw.limit_in_bytes",
        parent.is_v2 ? "0" : bytes, true);
  }
  if ((parent.limits & SANDHOST_LIMIT_PROCESSES) && spec.processes) {
    set("pids.max", std::to_string(spec.processes));
  }
  if ((parent.limits & SANDHOST_LIMIT_CPUS) && spec.millicpus) {
    const std::string quota = std::to_string(kPeriodMicroseconds * spec.millicpus / 1000);
    // Cgroup v1 refuses more than an outer cgroup's quota, which then holds anyway.
    set(parent.is_v2 ? "cpu.max" : "cpu.cfs_quota_us", quota, !parent.is_v2);
  }
}

SandboxCgroups BackendCgroups::make(const sandhost_sandbox_spec& spec) const {
  SandboxCgroups made;
  for (const ParentCgroup& parent : parents_) {
    const std::string path = parent.folder.path() + "/" + std::string(plugin::view(spec.id));
    made.folders.emplace_back(path);
    set_limits(parent, path, spec);
    // Moving one thread by `tasks` spares a machine-wide lock that takes milliseconds.
    const std::string join_file = path + (parent.is_v2 ? "/cgroup.procs" : "/tasks");
    made.join_files.emplace_back(check(::open(join_file.c_str(), O_WRONLY | O_CLOEXEC), join_file));
    if (parent.limits & SANDHOST_LIMIT_MEMORY) {
      made.events_file = path + (parent.is_v2 ? "/memory.events" : "/memory.oom_control");
    }
  }
  return made;
}

Strings BackendCgroups::remove_abandoned(bool dry_run) const {
  Strings removed;
  for (const std::string& own : paths()) {
    for (std::string& path : remove_abandoned_cgroups(own.substr(0, own.rfind('/')), dry_run)) {
      removed.push_back(std::move(path));
    }
  }
  return removed;
}

}  // namespace sandhost::bundled::confinement
