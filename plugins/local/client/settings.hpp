#pragma once

#include <sandhost/plugin.h>

#include "helper/plan.hpp"

namespace sandhost::bundled::local {

// One backend's options.
struct Settings {
  explicit Settings(const sandhost_backend_config& config);

  std::string isolation;
  std::string cgroup;
  bool fork;
  uint32_t max_landlock_abi;
  std::vector<Exposure> mounts;
  Strings python_path;
  // The device files of the GPUs that it may give.
  Strings gpus;

  Strings programs;
  std::string guest;
  std::string plugin_folder;
};

}  // namespace sandhost::bundled::local
