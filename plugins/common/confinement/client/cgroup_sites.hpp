// Finds the folders in which this host may make cgroups. Where systemd manages the tree, only a
// unit with Delegate=yes has such a folder, as systemd's docs/CGROUP_DELEGATION.md lays down.
#pragma once

#include <sandhost/plugin.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "common/confinement/client/delegated_unit.hpp"

namespace sandhost::bundled::confinement {

// A cgroup below which a backend may make its own.
struct CgroupSite {
  std::string folder;
  bool is_v2;
  // The SANDHOST_LIMIT_* bits of the controllers that its children get.
  uint32_t limits;
};

// The result of a search.
struct CgroupSites {
  // The sites to try, best first.
  std::vector<CgroupSite> sites{};
  // Whether systemd owns the host's cgroup, and a delegated scope would provide a site.
  bool wants_scope = false;
  // The name of the systemd unit that holds the sites, if any.
  std::string unit{};
  // The sites in a unit are usable for as long as this lives.
  std::unique_ptr<UnitControllers> controllers{};
  // Why there is no site, or an empty string if that is not known.
  std::string problem{};
};

// Returns the text that enables the controllers of `limits` in a cgroup.subtree_control.
std::string enabling_text(uint32_t limits);

// Returns the site at a cgroup v2 folder. It has no limits if this user cannot use the folder.
CgroupSite site_at(const std::string& folder);

// Returns the sites in and around this process's own cgroups. If those are a delegated unit's, and
// the unit holds only this process and its descendants, they all move to a leaf of that unit.
CgroupSites find_own_sites();

// Returns the sites in a delegated scope that holds a child of this process, and moves that child
// to a leaf of the scope. `memberships` is the content of the child's /proc/PID/cgroup.
CgroupSites find_sites_in_scope(const std::string& scope, const std::string& memberships);

}  // namespace sandhost::bundled::confinement
