// QEMU's command line.
#pragma once

#include "common/os.hpp"

namespace sandhost::bundled::microvm {

// What a snapshot and its clones must have alike.
struct Shape {
  bool uses_kvm;
  uint64_t ram_bytes;
  unsigned cpus;
};

enum class Start : uint8_t {
  boot,
  boot_to_save,  // The RAM file is written to.
  restore,       // The RAM file is copied on write.
};

// What QEMU is given, from 3 on. The console is its standard input and output.
enum QemuFd : uint8_t {
  monitor_fd = 3,
  stream_fd,
  control_fd,
  root_fd,
  ram_fd,
  kernel_fd,
  initramfs_fd
};

Strings qemu_command(const std::string& program, const Shape& shape, Start start,
                     const std::string& kernel_arguments);

// All about this machine's CPU and kernel that a running VM has come to rely on.
std::string describe_host();

}  // namespace sandhost::bundled::microvm
