#include "microvm/qemu.hpp"

#include <cmath>
#include <locale>
#include <sstream>

#include "posix/files.hpp"
#include "posix/linux/procfs.hpp"

namespace sandhost::bundled::microvm {
namespace {

std::string cpuinfo_field(const std::string& name) {
  static const Strings kLines = split(read_file("/proc/cpuinfo"), '\n');
  for (const std::string& line : kLines) {
    if (line.starts_with(name + "\t")) return trimmed(line.substr(line.find(':') + 1));
  }
  return {};
}

std::string kernel_command_line(bool uses_kvm) {
  std::string line =
      "console=ttyS0 quiet loglevel=1 reboot=t panic=-1 oops=panic cryptomgr.notests "
      "transparent_hugepage=never";
  if (uses_kvm) return line;
  // An emulated CPU reads the host's TSC, and the kernel can hang as it calibrates it, so the
  // kernel is told the rate. BogoMIPS is twice the rate in MHz.
  double bogomips = 0;
  std::istringstream digits(cpuinfo_field("bogomips"));
  digits.imbue(std::locale::classic());
  digits >> bogomips;
  return line + " tsc=reliable no_timer_check tsc_early_khz=" +
         std::to_string(std::lround(bogomips * 500));
}

std::string socket_on(const std::string& id, QemuFd fd) {
  return "socket,id=" + id + ",fd=" + std::to_string(fd);
}

}  // namespace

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
  // A VM that could run VMs of its own would reach much more of KVM. `host` leaves out
  // the invariant TSC, which would forbid a snapshot.
  add("-cpu", shape.uses_kvm ? "host,-vmx,-svm" : "max");
  add("-smp", std::to_string(shape.cpus));
  // Debian's kernels find virtio devices only by ACPI. Merged pages would leak between VMs.
  add("-machine", "microvm,acpi=on,rtc=on,memory-backend=ram,mem-merge=off,dump-guest-core=off");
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
    add("-append", kernel_command_line(shape.uses_kvm) + " " + kernel_arguments);
  }
  return command;
}

std::string describe_host() {
  return cpuinfo_field("model name") + cpuinfo_field("microcode") + cpuinfo_field("flags") +
         read_file("/proc/sys/kernel/osrelease");
}

}  // namespace sandhost::bundled::microvm
