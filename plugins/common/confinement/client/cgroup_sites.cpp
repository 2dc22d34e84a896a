#include "common/confinement/client/cgroup_sites.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <string_view>

#include "posix/files.hpp"
#include "posix/strings.hpp"

namespace sandhost::bundled::confinement {
namespace {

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

uint32_t limits_listed_in(const std::string& file) {
  return limits_named(split(trimmed(read_file(file)), ' '));
}

std::string folder_above(const std::string& path) {
  return path.substr(0, path.rfind('/'));
}

// A process's place in one mounted hierarchy.
struct CgroupHierarchy {
  std::string folder() const { return mount_point + path; }

  std::string mount_point;
  // The cgroup's path below the mount point, which is empty for the mount's own top.
  std::string path;
  bool is_v2;
  bool is_read_only;
  // The limits that a v1 hierarchy has controllers for.
  uint32_t v1_limits;
};

// Returns the place of a process in each mounted hierarchy that could limit something, or in which
// systemd tracks its units.
std::vector<CgroupHierarchy> hierarchies_of(const std::string& memberships) {
  std::vector<CgroupHierarchy> found;
  for (const std::string& line : split(read_file("/proc/self/mountinfo"), '\n')) {
    const size_t dash = line.find(" - cgroup");
    if (dash == std::string::npos) continue;
    const Strings mount = split(line, ' ');
    const Strings options = split(mount.back(), ',');
    const bool is_v2 = line.compare(dash, 11, " - cgroup2 ") == 0;
    const uint32_t limits = is_v2 ? 0 : limits_named(options);
    if (!is_v2 && limits == 0 && !contains(mount.back(), "name=systemd")) continue;
    const std::string root = mount.at(3) == "/" ? "" : mount.at(3);
    for (const std::string& membership : split(memberships, '\n')) {
      const size_t first = membership.find(':') + 1;
      const size_t second = membership.find(':', first);
      const Strings controllers = split(membership.substr(first, second - first), ',');
      const std::string path = membership.substr(second + 1);
      if (controllers.empty() != is_v2 || !is_within(path, root)) continue;
      if (!is_v2 && std::ranges::find(options, controllers[0]) == options.end()) continue;
      found.push_back({mount.at(4), path == "/" ? "" : path.substr(root.size()), is_v2,
                       mount.at(5).starts_with("ro"), limits});
    }
  }
  return found;
}

// Returns the folder of the innermost systemd unit that holds the process, or an empty string.
std::string unit_folder(const CgroupHierarchy& hierarchy) {
  for (std::string path = hierarchy.path; !path.empty(); path = folder_above(path)) {
    if (path.ends_with(".service") || path.ends_with(".scope") || path.ends_with(".slice")) {
      return hierarchy.mount_point + path;
    }
  }
  return {};
}

bool is_systemd_hierarchy(const CgroupHierarchy& hierarchy) {
  return !unit_folder(hierarchy).empty() || has_systemd_at(hierarchy.mount_point);
}

// A manager in another pid namespace would take the helper's pid for that of some other process.
bool is_systemd_first_process(const CgroupHierarchy& hierarchy) {
  const Strings pids = split(read_file(hierarchy.mount_point + "/init.scope/cgroup.procs"), '\n');
  return std::ranges::find(pids, "1") != pids.end();
}

void add_v1_site(const CgroupHierarchy& hierarchy, CgroupSites& found) {
  const std::string folder = hierarchy.folder();
  const bool has_quotas = ::access((folder + "/cpu.cfs_quota_us").c_str(), F_OK) == 0;
  const uint32_t limits = hierarchy.v1_limits & ~(has_quotas ? 0U : unsigned{SANDHOST_LIMIT_CPUS});
  if (limits != 0 && ::access(folder.c_str(), W_OK) == 0) {
    found.sites.push_back({folder, false, limits});
  }
}

void add_v2_site(const std::string& folder, CgroupSites& found) {
  if (CgroupSite site = site_at(folder); site.limits != 0) found.sites.push_back(std::move(site));
}

// Returns the sites of a process that is in the delegated unit of this name.
CgroupSites sites_in_unit(const std::string& name, const std::vector<CgroupHierarchy>& places) {
  CgroupSites found{.unit = name};
  for (const CgroupHierarchy& each : places) {
    const std::string unit = unit_folder(each);
    if (!unit.ends_with("/" + name)) continue;
    if (!each.is_v2) {
      add_v1_site(each, found);
      continue;
    }
    const std::string site = each.folder() == unit ? unit : folder_above(each.folder());
    const uint32_t offered = limits_listed_in(unit + "/cgroup.controllers");
    if (site == unit && offered != 0 && !found.controllers) {
      found.controllers = std::make_unique<UnitControllers>(unit, enabling_text(offered));
    }
    add_v2_site(site, found);
  }
  return found;
}

// Without systemd, as in a container, the file system's permissions alone say what may be used.
CgroupSites sites_without_systemd(const std::vector<CgroupHierarchy>& places) {
  CgroupSites found;
  for (const CgroupHierarchy& each : places) {
    if (!each.is_v2) {
      add_v1_site(each, found);
      continue;
    }
    add_v2_site(each.folder(), found);
    // Only the machine's root cgroup can both hold processes and limit its children.
    if (!each.path.empty()) add_v2_site(folder_above(each.folder()), found);
  }
  if (found.sites.empty()) {
    found.problem = "this user may not make any that have controllers, in or beside its own cgroup";
  }
  return found;
}

// systemd gives the controllers of cgroup v1 only to root.
bool could_use_scope(const CgroupHierarchy& hierarchy) {
  if (hierarchy.is_read_only) return false;
  return hierarchy.is_v2 ? limits_listed_in(hierarchy.mount_point + "/cgroup.controllers") != 0
                         : hierarchy.v1_limits != 0 && ::geteuid() == 0;
}

}  // namespace

std::string enabling_text(uint32_t limits) {
  std::string text;
  for (const CgroupController& each : kControllers) {
    if (limits & each.limit) text.append("+").append(each.name).append(" ");
  }
  return text;
}

CgroupSite site_at(const std::string& folder) {
  const bool is_writable = ::access(folder.c_str(), W_OK) == 0 &&
                           ::access((folder + "/cgroup.procs").c_str(), W_OK) == 0;
  return {folder, true, is_writable ? limits_listed_in(folder + "/cgroup.subtree_control") : 0};
}

CgroupSites find_own_sites() {
  const std::vector<CgroupHierarchy> places = hierarchies_of(read_file("/proc/self/cgroup"));
  if (std::ranges::none_of(places, is_systemd_hierarchy)) return sites_without_systemd(places);
  if (std::ranges::none_of(places, could_use_scope)) {
    return {.problem =
                "systemd owns them, and they are read-only here or are cgroup v1, which it "
                "delegates only to root"};
  }
  std::string problem = "systemd has not delegated this process's cgroup";
  for (const CgroupHierarchy& each : places) {
    const std::string unit = unit_folder(each);
    if (unit.empty() || !is_delegated(unit)) continue;
    const std::string name = unit.substr(unit.rfind('/') + 1);
    if (CgroupSites found = sites_in_unit(name, places); !found.sites.empty()) return found;
    problem = name + " is delegated, but it holds other programs too, or has no controllers";
    break;
  }
  if (std::ranges::none_of(places, is_systemd_first_process)) {
    return {.problem = problem + ", and systemd is outside this pid namespace"};
  }
  return {.wants_scope = true, .problem = problem};
}

CgroupSites find_sites_in_scope(const std::string& scope, const std::string& memberships) {
  CgroupSites found = sites_in_unit(scope, hierarchies_of(memberships));
  if (found.sites.empty()) found.problem = "systemd gave " + scope + " no controllers";
  return found;
}

}  // namespace sandhost::bundled::confinement
