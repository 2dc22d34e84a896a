// sandhost-vm-init, the first process in a VM. It runs none of the caller's code. It starts the
// guest without privilege, prepares each copy of the VM, and stops the VM when the guest ends.
#include <fcntl.h>
#include <grp.h>
#include <linux/random.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/reboot.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

#include <ctime>
#include <stdexcept>
#include <string>
#include <system_error>
#include <tuple>

#include "microvm/init/control.hpp"
#include "microvm/init/limits.hpp"
#include "microvm/init/storage.hpp"
#include "microvm/init/system.hpp"
#include "posix/error.hpp"
#include "posix/files.hpp"
#include "posix/linux/network.hpp"
#include "posix/linux/process.hpp"
#include "posix/process.hpp"

namespace sandhost::bundled::microvm {
namespace {

// A failed system call means that the VM cannot be set up. Any other exception is not the image's
// fault.
void report_to_console(const std::exception& error) {
  std::string line = std::string("sandhost-vm-init: ") + error.what() + "\n";
  if (dynamic_cast<const std::system_error*>(&error)) line.insert(line.begin(), kSetupFailed);
  std::ignore = ::write(STDERR_FILENO, line.data(), line.size());
  ::tcdrain(STDERR_FILENO);
}

template <class Message>
Message receive(const Fd& from, const char* failure) {
  Message message{};
  for (size_t got = 0; got < sizeof message;) {
    const ssize_t count =
        ::read(from.get(), reinterpret_cast<char*>(&message) + got, sizeof message - got);
    if (count <= 0) throw std::runtime_error(failure);
    got += static_cast<size_t>(count);
  }
  return message;
}

void send(const Fd& to, char message) {
  if (::write(to.get(), &message, 1) != 1)
    throw std::runtime_error("the host or the guest has gone");
}

// The guest is the first process of its own pid namespace, so the code can neither see init nor
// kill it.
[[noreturn]] void exec_guest(const Strings& arguments, const Strings& environment, const Fd& stream,
                             const Fd& pause) {
  try {
    set_kernel_value(cgroup_file("cgroup.procs"), "0");
    check(::mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV, nullptr), "/proc");
    for (int capability = 0; ::prctl(PR_CAPBSET_DROP, capability, 0, 0, 0) == 0;) ++capability;
    check(::setgroups(0, nullptr), "setgroups");
    check(::setresgid(kUser, kUser, kUser), "setresgid");
    check(::setresuid(kUser, kUser, kUser), "setresuid");
    check(::chdir("/workspace"), "/workspace");
    ::setsid();
    static_assert(kPauseFd == 3);
    arrange_fds({stream.get(), stream.get(), STDERR_FILENO, pause.get()});
    ::execve(arguments.at(0).c_str(), c_str_array(arguments).data(),
             c_str_array(environment).data());
    fail("cannot start the guest");
  } catch (const std::exception& error) {
    report_to_console(error);
  }
  ::_exit(1);
}

// Adding entropy alone would not reach the generator until its next reseed.
void reseed_kernel(const ResumeMessage& message) {
  const struct {
    int bits;
    int bytes;
    decltype(ResumeMessage::seed) seed;
  } entropy{8 * sizeof message.seed, sizeof message.seed, message.seed};
  const Fd pool(check(::open("/dev/urandom", O_WRONLY | O_CLOEXEC), "/dev/urandom"));
  check(::ioctl(pool.get(), RNDADDENTROPY, &entropy), "cannot add entropy");
  check(::ioctl(pool.get(), RNDRESEEDCRNG), "cannot reseed");
}

void resume(const Fd& control, KernelLimits& limits) {
  const auto message = receive<ResumeMessage>(control, "the host has gone");
  reseed_kernel(message);
  limits.apply(message.limits);
  if (message.disk_bytes) mount_disk(message.disk_bytes);
  send(control, kResumed);
  const int64_t now = receive<ClockMessage>(control, "the host has gone").nanoseconds;
  const timespec time{now / 1'000'000'000, now % 1'000'000'000};
  check(::clock_settime(CLOCK_REALTIME, &time), "cannot set the clock");
}

void run() {
  const Strings arguments = split(read_file(kArgumentsFile), '\0');
  const Strings environment = split(read_file(kEnvironmentFile), '\0');
  const auto likely_limits = receive<VmLimits>(
      Fd(check(::open(kLikelyLimitsFile, O_RDONLY | O_CLOEXEC), kLikelyLimitsFile)),
      "the initramfs is cut short");
  load_drivers();
  Fd stream = open_port(1);
  const Fd control = open_port(2);
  mount_image();
  mount_writable_folders(kImageFolder);
  enter_image();
  bring_up_loopback();

  SocketPair pause = make_socket_pair(SOCK_STREAM);
  check(::unshare(CLONE_NEWPID), "cannot make a pid namespace");
  const pid_t guest = check(::fork(), "fork");
  if (guest == 0) exec_guest(arguments, environment, stream, pause.far);
  stream.reset();
  pause.far.reset();

  receive<char>(pause.near, "the guest ended as it started");
  KernelLimits limits;
  limits.preset(likely_limits);
  send(control, kReady);
  resume(control, limits);
  send(pause.near, kResumed);

  int status = 0;
  ::waitpid(guest, &status, 0);
  const bool has_oom_kills = !contains(read_file(cgroup_file("memory.events")), "\noom_kill 0\n");
  if (WIFSIGNALED(status) && has_oom_kills) send(control, kOutOfMemory);
}

}  // namespace
}  // namespace sandhost::bundled::microvm

int main() {
  try {
    sandhost::bundled::microvm::run();
  } catch (const std::exception& error) {
    sandhost::bundled::microvm::report_to_console(error);
  }
  // QEMU runs with -no-reboot, so a reboot makes it exit.
  return ::reboot(RB_AUTOBOOT);
}
