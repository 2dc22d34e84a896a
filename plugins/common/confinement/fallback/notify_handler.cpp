#include "common/confinement/fallback/notify_handler.hpp"

#include <fcntl.h>
#include <linux/seccomp.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstdint>
#include <string_view>
#include <system_error>

#include "posix/error.hpp"
#include "posix/files.hpp"
#include "posix/linux/procfs.hpp"

namespace sandhost::bundled::confinement {
namespace {

[[noreturn]] void deny_call(int number) {
  throw std::system_error(number, std::generic_category());
}

void check_signal(const seccomp_data& call, pid_t guest) {
  const auto target = static_cast<pid_t>(call.args[0]);
  if (call.nr == SYS_kill && (target == 0 || target == -guest)) return;
  if (target <= 0 || ::getpgid(target) != guest) deny_call(ESRCH);
  if (target == guest) deny_call(EPERM);
}

// Performs a call that changes a file's mode, times or length, on a file that the supervisor has
// opened and checked. If the caller's own call were let through, another thread could swap the path
// after the check.
class EmulatedFileCall {
 public:
  EmulatedFileCall(const seccomp_notif& call, const std::string& home)
      : call_(call.data), home_(home), proc_("/proc/" + std::to_string(call.pid)) {}

  void perform() const {
    const auto& arguments = call_.args;
    switch (call_.nr) {
#ifdef SYS_chmod
      case SYS_chmod: return change_mode(open_checked(AT_FDCWD, arguments[0]), arguments[1]);
#endif
      case SYS_fchmod: return change_mode(open_checked(int_argument(0), 0), arguments[1]);
      case SYS_fchmodat:
        return change_mode(open_checked(int_argument(0), arguments[1]), arguments[2]);
      case SYS_truncate:
        check(::truncate(fd_path(open_checked(AT_FDCWD, arguments[0]).get()).c_str(),
                         static_cast<off_t>(arguments[1])),
              "truncate");
        return;
      default: return change_times();
    }
  }

 private:
  int int_argument(size_t index) const { return static_cast<int>(call_.args[index]); }

  void read_memory(uint64_t address, void* out, size_t size) const {
    const Fd memory(::open((proc_ + "/mem").c_str(), O_RDONLY | O_CLOEXEC));
    if (::pread(memory.get(), out, size, static_cast<off_t>(address)) <= 0) deny_call(EFAULT);
  }

  // Opens the file that the caller means, and denies the call unless it is below `home_`. If
  // `path_address` is zero, `folder` is itself the file.
  Fd open_checked(int folder, uint64_t path_address, int flags = 0) const {
    const std::string start =
        proc_ + (folder == AT_FDCWD ? "/cwd" : "/fd/" + std::to_string(folder));
    std::string path = start;
    if (path_address != 0) {
      std::array<char, PATH_MAX> text{};
      read_memory(path_address, text.data(), text.size() - 1);
      path = text.data();
      if (path.empty()) deny_call(ENOENT);
      constexpr std::string_view kSelf = "/proc/self";
      if (is_within(path, kSelf)) path.replace(0, kSelf.size(), proc_);
      if (!path.starts_with('/')) path.insert(0, start + "/");
    }
    Fd file(check(::open(path.c_str(), O_PATH | O_CLOEXEC | (path_address ? flags : 0)), "open"));
    if (!read_link(fd_path(file.get())).starts_with(home_ + "/")) deny_call(EPERM);
    return file;
  }

  static void change_mode(const Fd& file, uint64_t mode) {
    check(::chmod(fd_path(file.get()).c_str(), static_cast<mode_t>(mode)), "chmod");
  }

  void change_times() const {
    const Fd file = open_checked(int_argument(0), call_.args[1],
                                 int_argument(3) & AT_SYMLINK_NOFOLLOW ? O_NOFOLLOW : 0);
    std::array<timespec, 2> times{{{0, UTIME_NOW}, {0, UTIME_NOW}}};
    if (call_.args[2] != 0) read_memory(call_.args[2], times.data(), sizeof times);
    check(::utimensat(AT_FDCWD, fd_path(file.get()).c_str(), times.data(), 0), "utimensat");
  }

  const seccomp_data& call_;
  const std::string& home_;
  std::string proc_;
};

bool is_thread_of(pid_t process, uint32_t thread) {
  const std::string path = "/proc/" + std::to_string(process) + "/task/" + std::to_string(thread);
  return static_cast<pid_t>(thread) == process || ::access(path.c_str(), F_OK) == 0;
}

bool is_signal(int number) {
  return number == SYS_kill || number == SYS_tkill || number == SYS_tgkill ||
         number == SYS_rt_sigqueueinfo || number == SYS_rt_tgsigqueueinfo;
}

}  // namespace

void handle_notification(const Fd& listener, pid_t guest, const std::string& home,
                         const seccomp::ShownSize& size) {
  seccomp_notif call{};
  if (::ioctl(listener.get(), SECCOMP_IOCTL_NOTIF_RECV, &call) < 0) return;
  if (seccomp::is_size_call(call)) return seccomp::answer_size_call(listener, call, size, 0);
  seccomp_notif_resp response{.id = call.id};
  try {
    if (is_signal(call.data.nr) || call.data.nr == SYS_prlimit64) {
      check_signal(call.data, guest);
      response.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE;
    } else if (is_thread_of(guest, call.pid)) {
      // The guest checks its own paths, and neither the supervisor nor the code can read its
      // memory.
      response.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE;
    } else {
      EmulatedFileCall(call, home).perform();
    }
  } catch (const std::system_error& error) {
    response.error = -error.code().value();
  }
  ::ioctl(listener.get(), SECCOMP_IOCTL_NOTIF_SEND, &response);
}

}  // namespace sandhost::bundled::confinement
