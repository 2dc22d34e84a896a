#include "common/confinement/confine/spawn.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <array>
#include <climits>
#include <csignal>
#include <stdexcept>

#include "common/confinement/confine/restrict.hpp"
#include "landlock/ruleset.hpp"

namespace sandhost::bundled::local {
namespace {

constexpr int kTemplateNamespaces =
    CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS;
constexpr std::string_view kHostname = "sandbox";

void bind_mount(const std::string& source, const std::string& target) {
  check(::mount(source.c_str(), target.c_str(), nullptr, MS_BIND | MS_REC, nullptr), target);
}

// One tmpfs holds all three writable folders, so that the disk limit covers them together.
void mount_writable_folders(const Order& order) {
  const std::string& top = order.workspace;
  std::string options = "mode=0755";
  if (const uint64_t bytes = order.numbers.disk_bytes) {
    options +=
        ",size=" + std::to_string(bytes) + ",nr_inodes=" + std::to_string(1024 + (bytes >> 12));
  }
  check(::mount("tmpfs", top.c_str(), "tmpfs", MS_NOSUID | MS_NODEV, options.c_str()), "tmpfs");
  for (const char* name : {"/tmp", "/shm", "/work"}) make_folders(top + name);
  for (const std::string& path : order.kept) {
    struct stat status{};
    check(::stat(path.c_str(), &status), path);
    const std::string target = top + path;
    make_folders(S_ISDIR(status.st_mode) ? target : target.substr(0, target.rfind('/')));
    if (!S_ISDIR(status.st_mode)) check(::mknod(target.c_str(), S_IFREG | 0644, 0), target);
    bind_mount(path, target);
  }
  bind_mount(top + "/tmp", "/tmp");
  bind_mount(top + "/shm", "/dev/shm");
  bind_mount(top + "/work", top);
  check(::chdir(top.c_str()), top);
}

void restrict_files(const Order& order) {
  if (order.numbers.landlock_abi < 2) return;  // ABI 1 would forbid moving a file between folders.
  landlock::Ruleset rules(order.numbers.landlock_abi, landlock::Scope::files);
  rules.allow("/", landlock::Access::read);
  for (const char* path : {"/dev", "/proc"}) rules.allow(path, landlock::Access::device);
  for (const char* path : {".", "/tmp", "/dev/shm"}) rules.allow(path, landlock::Access::all);
  rules.enforce();
}

// The sandbox's first process. It shares the server's memory, while the server waits, until it
// becomes the guest. That spares copying a template's page tables twice.
class FirstProcess {
 public:
  FirstProcess(const Message& message, std::jmp_buf* interpreter)
      : message_(message), order_(Order::decode(message.bytes)), interpreter_(interpreter) {
    // In a new pid namespace, the first fork is always 2.
    if (interpreter) order_.arguments.insert(order_.arguments.end(), {"--adopt", "2"});
    if (order_.numbers.has_memory_events) {
      // It follows the standard streams, and the interpreter's four.
      order_.arguments.insert(order_.arguments.end(), {"--memory-events", interpreter ? "7" : "3"});
    }
    arguments_ = pointers(order_.arguments);
    environment_ = pointers(order_.environment);
  }

  Fd start() {
    const int namespaces = kTemplateNamespaces | (order_.numbers.is_template ? 0 : CLONE_NEWPID);
    // On our own stack, so that the interpreter's jump is an ordinary one outwards.
    alignas(16) std::array<char, size_t{128} << 10> stack;
    int process = -1;
    check(::clone(&FirstProcess::enter, stack.data() + stack.size(),
                  namespaces | CLONE_VM | CLONE_VFORK | CLONE_PIDFD | SIGCHLD, this, &process),
          "cannot make the sandbox's namespaces");
    Fd owned(process);
    if (!failure_.empty()) throw std::runtime_error(failure_);
    return owned;
  }

 private:
  static int enter(void* self) {
    auto& first = *static_cast<FirstProcess*>(self);
    try {
      first.confine();
      first.connect();
      // Nothing allocated may be live here: it would be lost to the server.
      ::execve(first.order_.program.c_str(), first.arguments_.data(), first.environment_.data());
      fail("cannot start the sandbox's program");
    } catch (const std::exception& error) {
      first.failure_ = error.what();
    }
    ::_exit(1);
  }

  void confine() const {
    std::ignore = ::signal(SIGCHLD, SIG_DFL);
    check(::setsid(), "setsid");
    map_own_user(uid_, gid_);
    check(::sethostname(kHostname.data(), kHostname.size()), "sethostname");
    mount_writable_folders(order_);
    // A template has yet to make sandboxes, and never sees a request.
    if (order_.numbers.is_template) return;

    check(::mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, nullptr), "/proc");
    check(::mount("devpts", "/dev/pts", "devpts", MS_NOSUID | MS_NOEXEC, "ptmxmode=0666,max=128"),
          "/dev/pts");
    raise_loopback();
    join_cgroups(message_, order_.numbers.passed_fds);
    check(::unshare(CLONE_NEWCGROUP), "cannot make a cgroup namespace");
    apply_limits(order_.numbers);
    drop_capabilities();
    restrict_files(order_);
    seccomp::install_seal_filter(order_.numbers.is_memory_measured);
  }

  void arrange_with_passed(std::vector<int> fds) const {
    for (size_t i = 0; i < order_.numbers.passed_fds; ++i) {
      fds.push_back(message_.fds.at(Order::first_extra_slot + i).get());
    }
    arrange_fds(fds);
  }

  void connect() const {
    const int stream = message_.fds[Order::stream_slot].get();
    if (!interpreter_) return arrange_with_passed({stream, stream, stream});

    // Plain numbers: on both paths these are renumbered, and the rest closed, all at once.
    std::array<std::array<int, 2>, 4> ends{};
    auto& [input, output, errors, control] = ends;
    for (auto* pipe : {&input, &output, &errors}) check(::pipe2(pipe->data(), O_CLOEXEC), "pipe");
    check(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, control.data()), "socketpair");
    if (check(::fork(), "cannot fork the interpreter") != 0) {
      return arrange_with_passed(
          {stream, stream, stream, input[1], output[0], errors[0], control[0]});
    }
    ::setsid();
    arrange_fds({input[0], output[1], errors[1], control[1]});
    check(::close_range(4, UINT_MAX, 0), "close_range");
    std::longjmp(*interpreter_, 1);  // NOLINT(cert-err52-cpp): the server's objects must not be run
  }

  const Message& message_;
  Order order_;
  std::jmp_buf* interpreter_;
  std::vector<char*> arguments_;
  std::vector<char*> environment_;
  unsigned uid_ = ::geteuid();
  unsigned gid_ = ::getegid();
  std::string failure_;
};

}  // namespace

void map_own_user(unsigned outer_uid, unsigned outer_gid) {
  const auto line = [](unsigned outer) {
    return std::to_string(kSandboxId) + " " + std::to_string(outer) + " 1";
  };
  if (!write_setting(AT_FDCWD, "/proc/self/setgroups", "deny") ||
      !write_setting(AT_FDCWD, "/proc/self/uid_map", line(outer_uid)) ||
      !write_setting(AT_FDCWD, "/proc/self/gid_map", line(outer_gid))) {
    fail("cannot map a user in a user namespace");
  }
}

void serve_orders(std::jmp_buf* interpreter) {
  std::ignore = ::signal(SIGCHLD, SIG_IGN);  // The kernel reaps.
  send_answer(kOrdersFd, Answer::done);
  while (const auto message = receive_message(kOrdersFd)) {
    if (message->fds.size() < Order::first_extra_slot) continue;
    const int answer = message->fds[Order::answer_slot].get();
    try {
      const Fd process = FirstProcess(*message, interpreter).start();
      if (!send_answer(answer, Answer::done, {}, process.get())) signal_process(process, SIGKILL);
    } catch (const std::exception& error) {
      send_answer(answer, Answer::failed, error.what());
    }
  }
}

}  // namespace sandhost::bundled::local
