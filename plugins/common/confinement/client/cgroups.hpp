// Makes the cgroups that limit a sandbox's memory, processes and CPUs, on cgroup v1 or v2.
#pragma once

#include <sandhost/plugin.h>

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "common/confinement/client/cgroup_sites.hpp"
#include "posix/fd.hpp"
#include "posix/strings.hpp"

namespace sandhost::bundled::confinement {

// Returns a name for a new cgroup, which shows the host that made it.
std::string new_cgroup_name();

// Owns one cgroup. The constructor makes it or throws std::system_error, and the destructor removes
// it if it is empty.
class CgroupFolder {
 public:
  explicit CgroupFolder(std::string path);
  CgroupFolder(CgroupFolder&& other) noexcept : path_(std::exchange(other.path_, {})) {}
  CgroupFolder& operator=(CgroupFolder&&) = delete;
  ~CgroupFolder();
  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

// Owns one sandbox's cgroups. There is one on cgroup v2, and one for each controller on v1.
struct SandboxCgroups {
  // Returns how many processes the kernel has killed for passing the memory limit.
  uint32_t out_of_memory_kills() const;

  std::vector<CgroupFolder> folders;
  // A process joins the cgroups by writing "0" to each of these files.
  std::vector<Fd> join_files;
  // The path of the file that counts the kills, or an empty string if no cgroup limits memory.
  std::string events_file;
};

// Owns the parent cgroups under which one backend's sandboxes get theirs. It is thread-safe, and
// must outlive every SandboxCgroups that it makes.
class BackendCgroups {
 public:
  // Makes a parent called `name` for each controller, at the first of the sites where that works.
  BackendCgroups(CgroupSites found, const std::string& name);

  // Returns the SANDHOST_LIMIT_* bits of the limits that these cgroups can enforce.
  uint32_t limits() const;
  // Returns "cgroup v1" or "cgroup v2", whichever enforces the SANDHOST_LIMIT_* bit `limit`.
  std::string describe(uint32_t limit) const;
  // Returns a sentence that says where the cgroups are made, or why there are none.
  std::string describe_place() const;
  // Returns the paths of the parent cgroups.
  Strings paths() const;
  // Makes a sandbox's cgroups, with the limits of `spec`. Throws std::system_error.
  SandboxCgroups make(const sandhost_sandbox_spec& spec) const;
  // Removes the cgroups that dead hosts have left beside these, and returns their paths. With
  // `dry_run`, it only returns the paths.
  Strings remove_abandoned(bool dry_run) const;

 private:
  struct ParentCgroup {
    CgroupFolder folder;
    // The lock on this fd tells other hosts that the cgroup is in use.
    Fd lock;
    bool is_v2;
    uint32_t limits;
  };
  void add_parent(const CgroupSite& site, const std::string& name, uint32_t limits);
  static void set_limits(const ParentCgroup& parent, const std::string& path,
                         const sandhost_sandbox_spec& spec);

  // The sites must outlive the parents.
  CgroupSites found_;
  std::vector<ParentCgroup> parents_;
};

}  // namespace sandhost::bundled::confinement
