#pragma once

#include <sandhost/plugin.h>

#include "common/confinement/helper/plan.hpp"

namespace sandhost::bundled::local {

// One backend's options.
struct Settings {
  static Settings of(const sandhost_backend_config& config);

  std::string isolation;
  std::string cgroup = "auto";
  bool fork = false;
  uint32_t max_landlock_abi = UINT32_MAX;
  std::vector<Exposure> mounts;
  Strings python_path;
  // Python distributions that sandboxes must not read, by name.
  Strings hide;
  // Those of the embedding application, as FOLDER/NAME, and the names of any to show all the same.
  Strings application;
  Strings show;
  // The device files of the GPUs that it may give.
  Strings gpus;

  // Device files that every sandbox has, and the group that opens them.
  Strings devices;
  unsigned group = 0;
  Strings programs;
  std::string guest;
  std::string plugin_folder;
};

}  // namespace sandhost::bundled::local
