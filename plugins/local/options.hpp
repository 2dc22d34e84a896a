// The local backend's options. options.schema.json describes them for users.
#pragma once

#include <sandhost/plugin.h>

#include <cstdint>
#include <string>
#include <vector>

#include "posix/strings.hpp"

namespace sandhost::bundled::local {

// One entry of the option `mounts`.
struct MountOption {
  std::string source;
  std::string target;
};

// One backend's options, and what the host has told the plugin about itself.
struct LocalOptions {
  // Copies what it needs from `config`, whose options the host has checked against the schema.
  static LocalOptions parse(const sandhost_backend_config& config);

  std::string isolation;
  std::string cgroup;
  bool fork;
  bool is_on_disk;
  std::string storage_folder;
  uint32_t max_landlock_abi;
  std::vector<MountOption> mounts;
  Strings python_path;
  // The names of the Python distributions that sandboxes must not read.
  Strings hide;
  // The embedding application's own distributions, each as FOLDER/NAME. They are hidden too, unless
  // `show` names them.
  Strings application;
  Strings show;
  // The device files of the GPUs that sandboxes may be given.
  Strings gpus;
  // The names or paths of the programs that the config's languages use.
  Strings programs;
  std::string guest;
  std::string plugin_folder;
};

}  // namespace sandhost::bundled::local
