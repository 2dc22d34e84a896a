#include "local/gpus.hpp"

#include <unistd.h>

#include <algorithm>
#include <string>

#include "posix/linux/files.hpp"
#include "posix/process.hpp"

namespace sandhost::bundled::local {
namespace {

constexpr unsigned kMaxGpus = 64;

bool exists(const std::string& path) {
  return ::access(path.c_str(), F_OK) == 0;
}

}  // namespace

Strings find_gpus(const std::vector<unsigned>& numbers) {
  Strings devices;
  if (!exists("/dev/nvidiactl")) return devices;
  for (unsigned number = 0; number < kMaxGpus; ++number) {
    const std::string path = "/dev/nvidia" + std::to_string(number);
    if ((numbers.empty() || std::ranges::count(numbers, number) > 0) && exists(path))
      devices.push_back(path);
  }
  return devices;
}

Strings gpu_driver_files() {
  Strings paths = split(
      "/dev/nvidiactl /dev/nvidia-uvm /dev/nvidia-uvm-tools /sys/module/nvidia "
      "/sys/module/nvidia_uvm "
      "/sys/bus/pci/devices /sys/devices/system/memory /sys/devices/system/node",
      ' ');
  for (const std::string& name : list_folder("/sys/devices")) {
    if (name.starts_with("pci")) paths.push_back("/sys/devices/" + name);
  }
  return paths;
}

Strings gpu_library_folders() {
  Strings folders =
      split(get_env("LD_LIBRARY_PATH") + ":/usr/local/nvidia/lib64:/run/opengl-driver/lib", ':');
  std::erase_if(folders, [](const std::string& folder) {
    return !folder.starts_with('/') || !exists(folder + "/libcuda.so.1");
  });
  return folders;
}

}  // namespace sandhost::bundled::local
