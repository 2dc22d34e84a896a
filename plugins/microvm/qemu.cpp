#include "microvm/qemu.hpp"

#include <cmath>
#include <locale>
#include <sstream>

#include "common/guests.hpp"
#include "posix/files.hpp"
#include "posix/linux/procfs.hpp"

namespace sandhost::bundled::microvm {
namespace {

// Under KVM, a VM that could run VMs of its own, or use the performance counters, would reach much
// more of the host's kernel.
constexpr Platform kAmd64{.architecture = "amd64",
                          .program = "qemu-system-x86_64",
                          .package = "qemu-system-x86",
                          // Debian's kernels find virtio devices only by ACPI.
                          .machine = "microvm,acpi=on,rtc=on",
                          // `host` leaves out the invariant TSC, which would forbid a snapshot.
                          .kvm_cpu = "host,-vmx,-svm,pmu=off",
                          .emulated_cpu = "max",
                          .kernel_arguments = "console=ttyS0 reboot=t"};

constexpr Platform kArm64{
    .architecture = "arm64",
    .program = "qemu-system-aarch64",
    .package = "qemu-system-arm",
    // KVM may have only the host's own interrupt controller. `virt` has no nested VMs by default.
    .machine = "virt,gic-version=max,acpi=off",
    .kvm_cpu = "host,pmu=off",
    // `max` has pointer authentication and SVE, which are slow to emulate.
    .emulated_cpu = "neoverse-n1",
    .kernel_arguments = "console=ttyAMA0"};

std::string cpuinfo_field(const std::string& name) {
  static const Strings kLines = split(read_file("/proc/cpuinfo"), '\n');
  for (const std::string& line : kLines) {
    if (line.starts_with(name + "\t")) return trimmed(line.substr(line.find(':') + 1));
  }
  return {};
}

std::string kernel_command_line(const VmShape& shape) {
  std::string line = std::string(shape.platform.kernel_arguments) +
                     " quiet loglevel=1 panic=-1 oops=panic cryptomgr.notests "
                     "transparent_hugepage=never";
  // Nothing in a VM uses these features, or has a policy for the other security modules, and they
  // would add to most system calls and switches of task.
  line += " lsm=landlock,lockdown,yama audit=0 psi=0 sysctl.vm.compaction_proactiveness=0";
  if (shape.uses_kvm || &shape.platform != &kAmd64) return line;
  line += " tsc=reliable no_timer_check";
  if (kArchitecture != "amd64") return line;
  // An emulated CPU reads the host's TSC, and the kernel can hang as it calibrates it, so the
  // kernel is told the rate. BogoMIPS is twice the rate in MHz.
  double bogomips = 0;
  std::istringstream digits(cpuinfo_field("bogomips"));
  digits.imbue(std::locale::classic());
  digits >> bogomips;
  return line + " tsc_early_khz=" + std::to_string(std::lround(bogomips * 500));
}

std::string socket_on(const std::string& id, QemuFd fd) {
  return "socket,id=" + id + ",fd=" + std::to_string(fd);
}

}  // namespace

const Platform& Platform::of(std::string_view architecture) {
  return architecture == kArm64.architecture ? kArm64 : kAmd64;
}

Strings qemu_command(const std::string& program, const VmShape& shape, StartMode mode,
                     const std::string& kernel_arguments) {
  const std::string size = std::to_string(shape.ram_bytes >> 20) + "M";
  const std::string ram = mode == StartMode::boot
                              ? "memory-backend-ram"
                              : "memory-backend-file,mem-path=" + fd_path(kRamFd) +
                                    (mode == StartMode::restore ? ",share=off" : ",share=on");
  Strings command{program, "-nodefaults", "-no-user-config", "-no-reboot"};
  const auto add = [&](const char* option, const std::string& value) {
    command.insert(command.end(), {option, value});
  };
  add("-accel", shape.uses_kvm ? "kvm" : "tcg,tb-size=128");
  add("-cpu", shape.uses_kvm ? shape.platform.kvm_cpu : shape.platform.emulated_cpu);
  add("-smp", std::to_string(shape.cpus));
  // Merged pages would leak between VMs.
  add("-machine", std::string(shape.platform.machine) +
                      ",memory-backend=ram,mem-merge=off,dump-guest-core=off");
  add("-m", size);
  add("-object", ram + ",id=ram,merge=off,size=" + size);
  add("-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny");
  add("-display", "none");
  add("-nic", "none");
  add("-serial", "stdio");
  add("-chardev", socket_on("monitor", kMonitorFd));
  add("-mon", "monitor,mode=control");
  add("-add-fd", "fd=" + std::to_string(kRootFd) + ",set=1");
  add("-drive", "file=/dev/fdset/1,format=raw,if=none,id=root,readonly=on,file.locking=off");
  add("-device", "virtio-blk-device,drive=root");
  if (shape.has_disk) {
    add("-add-fd", "fd=" + std::to_string(kDiskFd) + ",set=2");
    // The disk dies with the VM, so a flush would only cost time. An error must not pause the VM.
    add("-drive",
        "file=/dev/fdset/2,format=raw,if=none,id=disk,auto-read-only=off,file.locking=off,"
        "cache=unsafe,werror=report");
    add("-device", "virtio-blk-device,drive=disk");
  }
  add("-device", "virtio-serial-device,max_ports=3");
  add("-chardev", socket_on("stream", kStreamFd));
  add("-device", "virtserialport,chardev=stream,nr=1");
  add("-chardev", socket_on("control", kControlFd));
  add("-device", "virtserialport,chardev=control,nr=2");
  if (mode == StartMode::restore) {
    add("-incoming", "defer");
  } else {
    add("-kernel", fd_path(kKernelFd));
    add("-initrd", fd_path(kInitramfsFd));
    add("-append", kernel_command_line(shape) + " " + kernel_arguments);
  }
  return command;
}

std::string describe_host() {
  std::string description;
  // x86-64 has the first three fields, and arm64 has the others.
  for (const char* name : {"model name", "microcode", "flags", "CPU implementer", "CPU part",
                           "CPU variant", "CPU revision", "Features"}) {
    description += cpuinfo_field(name);
  }
  return description + read_file("/proc/sys/kernel/osrelease");
}

}  // namespace sandhost::bundled::microvm
