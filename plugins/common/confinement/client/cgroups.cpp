#include "common/confinement/client/cgroups.hpp"

#include <fcntl.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include <sandhost/plugin.hpp>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <tuple>

#include "common/confinement/cleanup/cgroups.hpp"
#include "posix/error.hpp"
#include "posix/files.hpp"
#include "posix/linux/files.hpp"

namespace sandhost::bundled::confinement {
namespace {

constexpr uint64_t kPeriodMicroseconds = 100000;

}  // namespace

std::string new_cgroup_name() {
  uint32_t unique = 0;
  std::ignore = ::getrandom(&unique, sizeof unique, 0);
  return std::string(kCgroupPrefix) + std::to_string(::getpid()) + "-" + std::to_string(unique);
}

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

BackendCgroups::BackendCgroups(CgroupSites found, const std::string& name)
    : found_(std::move(found)) {
  for (const CgroupSite& site : found_.sites) {
    // A process can be in only one cgroup v2.
    if (site.is_v2 && std::ranges::any_of(parents_, &ParentCgroup::is_v2)) continue;
    try {
      if (const uint32_t wanted = site.limits & ~limits()) add_parent(site, name, wanted);
    } catch (const std::system_error& error) {
      found_.problem = error.what();
    }
  }
}

void BackendCgroups::add_parent(const CgroupSite& site, const std::string& name, uint32_t limits) {
  CgroupFolder folder(site.folder + "/" + name);
  Fd lock(check(::open(folder.path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC), folder.path()));
  mark_cgroup(lock);
  if (site.is_v2 &&
      !write_kernel_file(lock.get(), "cgroup.subtree_control", enabling_text(limits))) {
    fail("cannot enable the controllers of " + folder.path());
  }
  parents_.push_back({std::move(folder), std::move(lock), site.is_v2, limits});
}

std::string BackendCgroups::describe_place() const {
  if (parents_.empty()) return "there are no cgroups, because " + found_.problem;
  if (!found_.unit.empty())
    return "cgroups are made in " + found_.unit + ", which systemd has delegated";
  std::string text;
  for (const std::string& path : paths()) {
    text.append(text.empty() ? "cgroups are made in " : ", ").append(path, 0, path.rfind('/'));
  }
  return text;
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
