// Checks the verdicts of the guest's --seal filter, by making system calls under it.
//
// None of the calls runs. Each carries a marker, and an older filter fails every marked call with
// kAllowed. When two filters both fail a call the newer one's errno wins, so kAllowed comes back
// exactly when the filter under test lets the call through.
#include <gtest/gtest.h>
#include <linux/close_range.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstddef>
#include <functional>
#include <set>
#include <string>

#include "posix/error.hpp"
#include "posix/fd.hpp"
#include "seccomp/filters.hpp"

namespace sandhost::seccomp {
namespace {

constexpr int kAllowed = 4000;
constexpr uint32_t kMarker = 0x5EA1ED;
constexpr long kCallNumbers = 600;

using Arguments = std::array<uint64_t, 3>;

// Fails each call whose fifth argument is the marker, on any ABI.
void intercept_marked_calls() {
  std::array<sock_filter, 4> instructions{{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args) + (4 * sizeof(uint64_t))),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, kMarker, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | kAllowed),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  }};
  const sock_fprog program{instructions.size(), instructions.data()};
  check(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "no_new_privs");
  check(::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), "seccomp");
}

// Returns the call's errno, which is zero if a filter made it succeed.
int verdict_on(long number, const Arguments& arguments = {}) {
  const long result = ::syscall(number, arguments[0], arguments[1], arguments[2], 0, kMarker, 0);
  return result < 0 ? errno : 0;
}

// Linux passes uretprobe and uprobe to no filter, so they would really run.
bool bypasses_filters([[maybe_unused]] long number) {
#ifdef __x86_64__
  return number == 335 || number == 336;
#else
  return false;
#endif
}

// Returns the verdict that the rules for measured memory add, or kAllowed.
int expected_for_measured_memory(long number, const Arguments& arguments) {
  const auto low = [&](size_t index) { return static_cast<uint32_t>(arguments[index]); };
  switch (number) {
    case SYS_memfd_create:
    case SYS_memfd_secret:
    case SYS_vmsplice: return ENOSYS;
    case SYS_setsockopt:
      return low(1) == SOL_SOCKET && (low(2) == SO_SNDBUF || low(2) == SO_RCVBUF) ? 0 : kAllowed;
    case SYS_clone: return (low(0) & CLONE_THREAD) && !(low(0) & CLONE_FILES) ? EPERM : kAllowed;
    case SYS_close_range: return low(2) & CLOSE_RANGE_UNSHARE ? EPERM : kAllowed;
    default: return kAllowed;
  }
}

// Returns the verdict that --seal must give, or kAllowed.
int expected_for_seal(long number, const Arguments& arguments, uint32_t guest) {
  static const std::set<long> kHidden{
      SYS_ptrace, SYS_process_vm_readv, SYS_process_vm_writev, SYS_pidfd_getfd,
      SYS_clone3, SYS_io_uring_setup,   SYS_perf_event_open,   SYS_userfaultfd,
      SYS_bpf,    SYS_keyctl,           SYS_add_key,           SYS_request_key};
  if (kHidden.contains(number)) return ENOSYS;
  const auto low = [&](size_t index) { return static_cast<uint32_t>(arguments[index]); };
  switch (number) {
    case SYS_unshare:
    case SYS_setns:
    case SYS_mount: return EPERM;
    case SYS_clone: return low(0) & CLONE_NEWUSER ? EPERM : kAllowed;
    case SYS_socket: return low(0) == AF_VSOCK ? EPERM : kAllowed;
    case SYS_mknodat: return low(2) & S_IFCHR ? EPERM : kAllowed;
#ifdef SYS_mknod
    case SYS_mknod: return low(1) & S_IFCHR ? EPERM : kAllowed;
#endif
    case SYS_prlimit64: return low(0) == 1 || low(0) == guest ? EPERM : kAllowed;
    default: return kAllowed;
  }
}

// Returns values on both sides of every rule, with and without bits in the top half.
std::set<uint64_t> interesting_values(uint32_t guest) {
  std::set<uint64_t> values{0,           SOL_SOCKET,    SO_SNDBUF,    SO_RCVBUF,
                            SO_LINGER,   AF_INET,       AF_VSOCK,     CLOSE_RANGE_CLOEXEC,
                            S_IFCHR,     S_IFBLK,       S_IFIFO,      CLOSE_RANGE_UNSHARE,
                            CLONE_FILES, CLONE_NEWUSER, CLONE_THREAD, UINT32_MAX};
  values.insert({1, guest, guest + 1, S_IFREG | 0644, CLONE_THREAD | CLONE_FILES,
                 CLONE_NEWUSER | CLONE_FILES, CLONE_NEWUSER | CLONE_THREAD | CLONE_FILES});
  for (const uint64_t value : std::set(values)) values.insert(value | uint64_t{0xFFFFFFFF} << 32);
  return values;
}

// The parameter says whether the guest measures memory.
class GuestFilter : public ::testing::TestWithParam<bool> {
 protected:
  // Runs `probe` in a child under the filter. Returns what it returned, or how the child died.
  static std::string run_filtered(const std::function<std::string()>& probe) {
    Pipe report = make_pipe();
    const pid_t child = check(::fork(), "fork");
    if (child == 0) {
      intercept_marked_calls();
      install_guest_filter(GetParam());
      write_all(report.write.get(), probe(), "the report");
      ::_exit(0);
    }
    report.write.reset();
    const std::string text = read_up_to(report.read.get(), 1 << 16, "the report");
    int status = 0;
    ::waitpid(child, &status, 0);
    return WIFSIGNALED(status) ? "signal " + std::to_string(WTERMSIG(status)) : text;
  }

  // Describes the call if its verdict is wrong, and otherwise returns an empty string.
  static std::string mismatch(long number, const Arguments& arguments, uint32_t guest) {
    int expected = expected_for_seal(number, arguments, guest);
    if (expected == kAllowed && GetParam()) {
      expected = expected_for_measured_memory(number, arguments);
    }
    const int actual = verdict_on(number, arguments);
    if (actual == expected) return "";
    return "call " + std::to_string(number) + ::testing::PrintToString(arguments) + " gave " +
           std::to_string(actual) + ", not " + std::to_string(expected);
  }
};

TEST_P(GuestFilter, GivesEveryCallItsVerdict) {
  const auto probe = [] {
    const auto guest = static_cast<uint32_t>(::getpid());
    for (const uint64_t value : interesting_values(guest)) {
      for (long number = 0; number < kCallNumbers; ++number) {
        if (bypasses_filters(number)) continue;
        std::string wrong = mismatch(number, {value, value, value}, guest);
        if (!wrong.empty()) return wrong;
      }
    }
    return std::string("all right");
  };
  EXPECT_EQ(run_filtered(probe), "all right");
}

TEST_P(GuestFilter, LooksAtTheRightArguments) {
  std::set<long> numbers{SYS_clone,     SYS_socket,     SYS_mknodat,
                         SYS_prlimit64, SYS_setsockopt, SYS_close_range};
#ifdef SYS_mknod
  numbers.insert(SYS_mknod);
#endif
  const auto probe = [&] {
    const auto guest = static_cast<uint32_t>(::getpid());
    const std::set<uint64_t> values = interesting_values(guest);
    for (const long number : numbers) {
      for (const uint64_t one : values) {
        for (const uint64_t other : values) {
          std::string wrong = mismatch(number, {one, other, 0}, guest) +
                              mismatch(number, {one, 0, other}, guest) +
                              mismatch(number, {0, one, other}, guest);
          if (!wrong.empty()) return wrong;
        }
      }
    }
    return std::string("all right");
  };
  EXPECT_EQ(run_filtered(probe), "all right");
}

#ifdef __x86_64__
int verdict_on_i386(long number) {
  long result = number;
  asm volatile("int $0x80" : "+a"(result) : "D"(kMarker) : "r8", "r9", "r10", "r11", "memory");
  return -static_cast<int>(result);
}

std::string first_call_not_hidden(const std::function<int(long)>& verdict) {
  for (long number = 0; number < kCallNumbers; ++number) {
    if (verdict(number) != ENOSYS) return "call " + std::to_string(number);
  }
  return "none";
}

TEST_P(GuestFilter, HidesEveryX32Call) {
  const auto verdict = [](long number) { return verdict_on(number | __X32_SYSCALL_BIT); };
  EXPECT_EQ(run_filtered([&] { return first_call_not_hidden(verdict); }), "none");
}

TEST_P(GuestFilter, HidesEveryI386Call) {
  const std::string found = run_filtered([] { return first_call_not_hidden(verdict_on_i386); });
  if (found == "signal " + std::to_string(SIGSEGV)) GTEST_SKIP() << "this kernel has no i386 ABI";
  EXPECT_EQ(found, "none");
}
#endif

INSTANTIATE_TEST_SUITE_P(, GuestFilter, ::testing::Bool(), [](const auto& instance) {
  return instance.param ? "MeasuredMemory" : "Plain";
});

}  // namespace
}  // namespace sandhost::seccomp
