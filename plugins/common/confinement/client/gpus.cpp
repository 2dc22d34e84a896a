#include "common/confinement/client/gpus.hpp"

#include <fcntl.h>

#include <algorithm>

namespace sandhost::bundled::local {
namespace {

constexpr unsigned kMostGpus = 64;

bool exists(const std::string& path) {
  return ::access(path.c_str(), F_OK) == 0;
}

}  // namespace

Strings find_gpus(const std::vector<unsigned>& numbers) {
  Strings devices;
  if (!exists("/dev/nvidiactl")) return devices;
  for (unsigned number = 0; number < kMostGpus; ++number) {
    const std::string path = "/dev/nvidia" + std::to_string(number);
    if ((numbers.empty() || std::ranges::count(numbers, number) > 0) && exists(path))
      devices.push_back(path);
  }
  return devices;
}

Strings driver_files() {
  Strings paths = split(
      "/dev/nvidiactl /dev/nvidia-uvm /dev/nvidia-uvm-tools /sys/module/nvidia "
      "/sys/module/nvidia_uvm "
      "/sys/bus/pci/devices /sys/devices/system/memory /sys/devices/system/node",
      ' ');
  const Fd devices(::open("/sys/devices", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  for (const std::string& name : list_folder(devices.get())) {
    if (name.starts_with("pci")) paths.push_back("/sys/devices/" + name);
  }
  return paths;
}

Strings driver_library_folders() {
  Strings folders =
      split(variable("LD_LIBRARY_PATH") + ":/usr/local/nvidia/lib64:/run/opengl-driver/lib", ':');
  std::erase_if(folders, [](const std::string& folder) {
    return !folder.starts_with('/') || !exists(folder + "/libcuda.so.1");
  });
  return folders;
}

}  // namespace sandhost::bundled::local
