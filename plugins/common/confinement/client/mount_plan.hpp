// Decides which of the host's files a backend's sandboxes see. The helper carries out the plan with
// mounts, or with Landlock rules where there are no namespaces.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "common/confinement/protocol/helper_config.hpp"
#include "posix/fd.hpp"
#include "posix/strings.hpp"

namespace sandhost::bundled::confinement {

// A program that add_program() has found.
struct FoundProgram {
  std::string name;
  std::string path;
};

// Collects the entries of a read-only root. It is not thread-safe until it is complete. A method
// that finds a mistake in the config throws plugin::Error(SANDHOST_MISCONFIGURED).
class MountPlan {
 public:
  // Starts with the system's folders. `drops_root` says
  // that the host is root, and so sandboxes run as a user who owns nothing.
  MountPlan(bool use_namespaces, bool drops_root);

  // Finds a program by name or by absolute path, and adds its installation. A name that is not
  // found goes into missing_programs(), and a path that is not found throws.
  void add_program(const std::string& name);
  // Does the same for a program that no language may need. If the program is missing, or sandboxes
  // could not read it, this does nothing.
  void add_tool(const std::string& name);
  // Adds a mount that the config asks for.
  void add_mount(const std::string& source, const std::string& target);
  // Adds a path at its own place, unless it does not exist or is visible already.
  void add_if_present(const std::filesystem::path& path,
                      RootEntry::Kind kind = RootEntry::Kind::bind);
  // Shows a copy of part of /etc, below the entries whose targets are in /etc. With namespaces that
  // is the folder `tree`, and without them the files in `manifest`. The plan keeps `lock` open.
  void set_etc(const std::string& tree, const std::string& manifest, Fd lock);
  // Makes `path` a symlink to `target`, and returns true, unless an entry is at, above or below
  // it, or there are no namespaces. Call it after every mount has been added.
  bool link_if_free(const std::string& path, const std::string& target);
  // Throws unless the user that sandboxes run as can read `path`.
  void require_access(const std::filesystem::path& path) const;
  // Leaves `paths` out of whatever entries hold them. They are in the form that HiddenPaths takes.
  void set_hidden_paths(Strings paths) { hidden_paths_ = std::move(paths); }

  const std::vector<RootEntry>& entries() const { return entries_; }
  const Strings& hidden_paths() const { return hidden_paths_; }
  const std::string& etc_manifest() const { return etc_manifest_; }
  // Returns the workspace's path in a sandbox that has namespaces.
  std::string workspace() const;
  bool uses_namespaces() const { return use_namespaces_; }
  const std::vector<FoundProgram>& programs() const { return programs_; }
  const Strings& missing_programs() const { return missing_programs_; }
  // Returns the parts of the programs' installations that lie outside the system's folders.
  const Strings& installations() const { return installations_; }
  // Returns the mounts' sources and the programs' folders, which are the likeliest to be replaced.
  const Strings& configured_paths() const { return configured_paths_; }
  // Returns the value of $PATH for a sandbox.
  std::string search_path() const;

 private:
  void add_system();
  bool has_entry_within(const std::string& folder) const;
  bool is_readable(const std::string& path) const;
  void add_found_program(const std::string& name, std::string program, bool is_tool);
  bool would_shadow_a_program(const std::filesystem::path& folder) const;
  const std::string& real_folder(const std::string& folder);
  void add_installation(const std::string& path);
  bool is_visible(const std::string& path) const;

  bool use_namespaces_;
  bool drops_root_;
  Strings program_folders_;
  // This map remembers each folder's real path, because most programs share a few folders.
  std::map<std::string, std::string> real_folders_;
  std::vector<RootEntry> entries_;
  Strings hidden_paths_;
  std::vector<FoundProgram> programs_;
  Strings missing_programs_;
  Strings installations_;
  Strings configured_paths_;
  // These folders come before the system's own in $PATH, and after them.
  Strings first_folders_;
  Strings last_folders_;
  std::string etc_manifest_;
  Fd etc_lock_;
};

}  // namespace sandhost::bundled::confinement
