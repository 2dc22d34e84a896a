#pragma once

#include <sandhost/plugin.h>

#include "common/os.hpp"

namespace sandhost::bundled::local {

// Owns a cgroup's folder.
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

// One sandbox's cgroups: one on cgroup v2, one for each controller on v1.
struct SandboxCgroups {
  std::vector<CgroupFolder> folders;
  // Writing "0" to each of these joins them.
  std::vector<Fd> doors;
  std::string events_file;

  uint32_t out_of_memory_kills() const;
};

// A backend's cgroups, under which its sandboxes get theirs.
class Cgroups {
 public:
  // `where` is "auto", "none", or a cgroup v2 folder. Claims what this user may use of it.
  explicit Cgroups(const std::string& where);

  // SANDHOST_LIMIT_* bits.
  uint32_t limits() const;
  // "cgroup v1" or "cgroup v2".
  std::string describe(uint32_t limit) const;
  Strings paths() const;
  SandboxCgroups make(const sandhost_sandbox_spec& spec) const;

 private:
  struct Branch {
    CgroupFolder folder;
    // Held while the backend lives. A branch that nobody holds is stale.
    Fd lock;
    bool is_v2;
    uint32_t limits;
  };
  bool claim(const std::string& parent, bool is_v2, uint32_t limits);
  bool claim_v2(const std::string& parent);
  static void set_limits(const Branch& branch, const std::string& path,
                         const sandhost_sandbox_spec& spec);

  std::vector<Branch> branches_;
};

}  // namespace sandhost::bundled::local
