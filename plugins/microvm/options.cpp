#include "microvm/options.hpp"

#include <sandhost/plugin.hpp>

#include "common/json.hpp"
#include "microvm/image.hpp"

namespace sandhost::bundled::microvm {

MicrovmOptions MicrovmOptions::parse(const sandhost_backend_config& config) {
  const Json options = parse_json(plugin::view(config.options_json));
  return {.image = options.value("image", "default"),
          .cache = options.value("cache", VmImage::default_cache()),
          .qemu = options.value("qemu", ""),
          .kernel_arguments = options.value("kernel_arguments", ""),
          .uses_kvm = options.value("accel", "kvm") == "kvm",
          .uses_snapshots = options.value("snapshots", true),
          .is_on_disk = options.value("storage", "memory") == "disk",
          .storage_folder = options.value("storage_folder", ""),
          .guest = config.guest_path.data,
          .plugin_folder = config.plugin_folder.data};
}

}  // namespace sandhost::bundled::microvm
