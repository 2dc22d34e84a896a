// The microvm backend's options. options.schema.json describes them for users.
#pragma once

#include <sandhost/plugin.h>

#include <string>

namespace sandhost::bundled::microvm {

// One backend's options, and what the host has told the plugin about itself.
struct MicrovmOptions {
  // Copies what it needs from `config`, whose options the host has checked against the schema.
  static MicrovmOptions parse(const sandhost_backend_config& config);

  // The image's name, and the folder that holds images and snapshots.
  std::string image;
  std::string cache;
  // An empty name stands for the QEMU of the image's architecture.
  std::string qemu;
  std::string kernel_arguments;
  bool uses_kvm;
  bool uses_snapshots;
  bool is_on_disk;
  std::string storage_folder;
  std::string guest;
  std::string plugin_folder;
};

}  // namespace sandhost::bundled::microvm
