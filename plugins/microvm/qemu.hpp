// Builds QEMU's command line.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "posix/strings.hpp"

namespace sandhost::bundled::microvm {

// What differs between the VMs of one CPU architecture and another.
struct Platform {
  // Returns the platform of "amd64" or "arm64".
  static const Platform& of(std::string_view architecture);

  std::string_view architecture;
  // QEMU's program, and the Debian package that has it.
  const char* program;
  const char* package;
  // The values of QEMU's -machine and -cpu.
  const char* machine;
  const char* kvm_cpu;
  const char* emulated_cpu;
  const char* kernel_arguments;
};

// The virtual hardware, which must be the same for a snapshot and its clones.
struct VmShape {
  const Platform& platform;
  bool uses_kvm;
  uint64_t ram_bytes;
  unsigned cpus;
  bool has_disk;
};

// How a VM starts, and where its memory is.
enum class StartMode : uint8_t {
  boot,          // The VM has anonymous memory.
  boot_to_save,  // The VM writes to the RAM file.
  restore,       // The VM has a copy-on-write mapping of the RAM file.
};

// The fds that QEMU is started with. Its standard input and output are the VM's console.
enum QemuFd : uint8_t {
  kMonitorFd = 3,
  kStreamFd,
  kControlFd,
  kRootFd,
  kDiskFd,
  kRamFd,
  kKernelFd,
  kInitramfsFd
};

// Returns the command that runs `program` for such a VM. `kernel_arguments` are added to the
// kernel's command line.
Strings qemu_command(const std::string& program, const VmShape& shape, StartMode mode,
                     const std::string& kernel_arguments);

// Returns text that changes when this machine's CPU or kernel does, after which a snapshot is
// stale.
std::string describe_host();

}  // namespace sandhost::bundled::microvm
