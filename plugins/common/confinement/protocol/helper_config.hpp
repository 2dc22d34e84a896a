// The first message to sandhost-local-helper, which describes the root that its sandboxes share.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "posix/strings.hpp"

namespace sandhost::bundled::confinement {

// The helper's file name, in the folder of the bundled plugins.
inline constexpr const char* kHelperName = "sandhost-local-helper";

// The paths at which the helper puts sandhost's own programs in the root.
inline constexpr const char* kGuestPath = "/.sandhost/sandhost-guest";
inline constexpr const char* kForkLibraryPath = "/.sandhost/libsandhost-fork.so";

// The helper mounts HelperConfig::storage here, and each sandbox covers it before any code runs.
inline constexpr const char* kStoragePath = "/.sandhost/storage";

// Each sandbox mounts its size's stand-ins here.
inline constexpr const char* kCgroupPath = "/sys/fs/cgroup";

// Makes one file or folder of the host's visible, read-only, at `target` in every sandbox.
struct RootEntry {
  enum class Kind : char {
    bind = 'b',
    copy = 'c',     // Copying a small file spares every sandbox a mount.
    symlink = 'l',  // `source` is the text of the symlink.
  };
  Kind kind;
  std::string source;
  std::string target;
};

// The plugin works out this configuration while the helper starts. What the helper needs sooner is
// on its command line.
struct HelperConfig {
  // Converts the configuration to and from the bytes of a message.
  std::string encode() const;
  static HelperConfig decode(std::string_view bytes);

  // The host's paths of the guest and of the templates' library. The library is optional.
  std::string guest;
  std::string fork_library;
  // With namespaces, this is the workspace's path in a sandbox. Without them, it is the folder in
  // which each sandbox's PrivateFolder is made.
  std::string workspace;
  // The host's PrivateFolder for the files of sandboxes that have namespaces, or an empty string if
  // those are in memory. The helper removes it when it ends.
  std::string storage;
  // A supplementary group that sandboxes keep when the host is root, or zero for none.
  unsigned group = 0;
  // The helper removes these cgroups when it ends. Some may never be made.
  Strings cgroups;
  std::vector<RootEntry> entries;
  // The paths to leave out of `entries`, in the form that HiddenPaths takes.
  Strings hidden_paths;
  // Without namespaces, this is the path of an EtcManifest, or an empty string if there is none.
  std::string etc_manifest;
  // The host's describe_owner(), which marks each PrivateFolder.
  std::string owner;
};

}  // namespace sandhost::bundled::confinement
