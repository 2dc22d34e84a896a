#include "common/confinement/spawn/fork_server.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <sandhost/guest.h>

#include <array>
#include <climits>
#include <csignal>
#include <stdexcept>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "common/confinement/protocol/messages.hpp"
#include "common/confinement/protocol/spawn_request.hpp"
#include "common/confinement/spawn/request_source.hpp"
#include "common/confinement/spawn/restrictions.hpp"
#include "common/confinement/spawn/size_files.hpp"
#include "landlock/ruleset.hpp"
#include "posix/error.hpp"
#include "posix/files.hpp"
#include "posix/linux/network.hpp"
#include "posix/linux/process.hpp"
#include "posix/process.hpp"
#include "seccomp/filters.hpp"

namespace sandhost::bundled::confinement {
namespace {

// A sandbox gets these namespaces and a pid namespace. A template gets only these.
constexpr int kCommonNamespaces =
    CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS;
constexpr std::string_view kHostname = "sandbox";

void bind_mount(const std::string& source, const std::string& target) {
  check(::mount(source.c_str(), target.c_str(), nullptr, MS_BIND | MS_REC, nullptr), target);
}

// One tmpfs holds all the writable folders that are in memory, so that its size covers them
// together.
void mount_writable_folders(const SpawnRequest& request) {
  const std::string& top = request.workspace;
  const bool has_disk = !request.disk_folder.empty();
  const std::string& files = has_disk ? request.disk_folder : top;
  const std::string options = "mode=0755,size=" + std::to_string(request.options.tmpfs_bytes) +
                              ",nr_inodes=" + std::to_string(request.options.tmpfs_files);
  check(::mount("tmpfs", top.c_str(), "tmpfs", MS_NOSUID | MS_NODEV, options.c_str()), "tmpfs");
  for (const char* name : {"/tmp", "/shm", "/work"}) make_folders(top + name);
  for (const std::string& path : request.mounts_under_tmp) {
    struct stat status{};
    check(::stat(path.c_str(), &status), path);
    const std::string target = files + path;
    make_folders(S_ISDIR(status.st_mode) ? target : target.substr(0, target.rfind('/')));
    if (!S_ISDIR(status.st_mode)) check(::mknod(target.c_str(), S_IFREG | 0644, 0), target);
    bind_mount(path, target);
  }
  bind_mount(files + "/tmp", "/tmp");
  bind_mount(top + "/shm", "/dev/shm");
  bind_mount(files + "/work", top);
  if (has_disk) {
    check(::mount("tmpfs", kStoragePath, "tmpfs", MS_RDONLY, "mode=0"),
          "cannot hide other sandboxes' files");
  }
  check(::chdir(top.c_str()), top);
}

void restrict_files(const SpawnRequest& request, const Fd& size_files) {
  // Landlock's ABI 1 would forbid moving a file between folders.
  if (request.options.landlock_abi < 2) return;
  landlock::Ruleset rules(request.options.landlock_abi, landlock::Scope::files);
  rules.allow("/", landlock::Access::read);
  for (const char* path : {"/dev", "/proc"}) rules.allow(path, landlock::Access::device);
  for (const char* path : {".", "/tmp", "/dev/shm"}) rules.allow(path, landlock::Access::all);
  // Code cannot write there, because only the guest has a way past the read-only mounts.
  if (size_files) rules.allow(size_files, landlock::Access::device);
  rules.enforce();
}

// The first process of a sandbox. Until its exec it shares the server's memory, and the server
// waits, which spares copying a template's page tables twice.
class InitProcess {
 public:
  InitProcess(const SocketMessage& message, std::jmp_buf* interpreter)
      : message_(message),
        request_(SpawnRequest::decode(message.bytes)),
        interpreter_(interpreter) {
    // The interpreter is the first fork in a new pid namespace, so its pid is always 2.
    if (interpreter)
      request_.arguments.insert(request_.arguments.end(), {SANDHOST_GUEST_ADOPT, "2"});
    // The other fds come after the standard streams and any interpreter's four.
    const size_t first_passed = interpreter ? 7 : 3;
    if (request_.options.has_memory_events) {
      request_.arguments.insert(request_.arguments.end(),
                                {SANDHOST_GUEST_MEMORY_EVENTS, std::to_string(first_passed)});
    }
    first_own_fd_ = first_passed + request_.options.passed_fds;
    environment_ = c_str_array(request_.environment);
  }

  // Returns a pidfd of the process, once it has executed the program.
  Fd start() {
    // A template was pinned only so that its modules would size themselves as in a sandbox.
    if (interpreter_) ::sched_setaffinity(0, sizeof(cpu_set_t), &request_.options.allowed_cpus);
    const int namespaces = kCommonNamespaces | (request_.options.is_template ? 0 : CLONE_NEWPID);
    // The child's stack lies within the server's own, so that the interpreter's longjmp is an
    // ordinary jump to an outer frame.
    alignas(16) std::array<char, size_t{128} << 10> stack;
    int process = -1;
    check(::clone(&InitProcess::enter, stack.data() + stack.size(),
                  namespaces | CLONE_VM | CLONE_VFORK | CLONE_PIDFD | SIGCHLD, this, &process),
          "cannot make the sandbox's namespaces");
    Fd owned(process);
    if (!failure_.empty()) throw std::runtime_error(failure_);
    return owned;
  }

 private:
  static int enter(void* self) {
    auto& init = *static_cast<InitProcess*>(self);
    try {
      init.confine();
      init.arguments_ = c_str_array(init.request_.arguments);
      init.set_up_fds();
      // No allocation may be live at the exec, because it would leak in the server's heap.
      ::execve(init.request_.program.c_str(), init.arguments_.data(), init.environment_.data());
      fail("cannot start the sandbox's program");
    } catch (const std::exception& error) {
      init.failure_ = error.what();
    }
    ::_exit(1);
  }

  // Passes `fd`, if it is open, to the guest as the value of `flag`.
  void give_to_guest(const char* flag, Fd fd) {
    if (!fd) return;
    request_.arguments.insert(request_.arguments.end(),
                              {flag, std::to_string(first_own_fd_ + own_fds_.size())});
    own_fds_.push_back(fd.release());
  }

  void confine() {
    std::ignore = ::signal(SIGCHLD, SIG_DFL);
    check(::setsid(), "setsid");
    map_own_user(uid_, gid_);
    check(::sethostname(kHostname.data(), kHostname.size()), "sethostname");
    mount_writable_folders(request_);
    // A template needs its capabilities to make sandboxes, and never runs a caller's code.
    const bool shows_size = request_.options.shows_size();
    if (request_.options.is_template) {
      if (shows_size) mount_size_files(request_);
      if (shows_size) pin_to_shown_cpus(request_.options);
      return;
    }

    check(::mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, nullptr), "/proc");
    check(::mount("devpts", "/dev/pts", "devpts", MS_NOSUID | MS_NOEXEC, "ptmxmode=0666,max=128"),
          "/dev/pts");
    Fd size_files = shows_size ? mount_size_files(request_) : Fd();
    bring_up_loopback();
    join_cgroups(message_, request_.options);
    check(::unshare(CLONE_NEWCGROUP), "cannot make a cgroup namespace");
    apply_limits(request_.options);
    drop_capabilities();
    restrict_files(request_, size_files);
    seccomp::install_seal_filter(request_.options.is_memory_measured);
    if (!shows_size) return;
    give_to_guest(SANDHOST_GUEST_SIZE_FILES, std::move(size_files));
    give_to_guest(SANDHOST_GUEST_SIZE_CALLS,
                  seccomp::install_size_filter(request_.options.hides_affinity()));
  }

  void arrange_with_passed_fds(std::vector<int> fds) const {
    for (size_t i = 0; i < request_.options.passed_fds; ++i) {
      fds.push_back(message_.fds.at(SpawnRequest::kFirstExtraFd + i).get());
    }
    fds.insert(fds.end(), own_fds_.begin(), own_fds_.end());
    arrange_fds(fds);
  }

  void set_up_fds() const {
    const int stream = message_.fds[SpawnRequest::kStreamFd].get();
    if (!interpreter_) return arrange_with_passed_fds({stream, stream, stream});

    // No Fd owns these ends, because both processes renumber theirs and close the rest at once.
    std::array<std::array<int, 2>, 4> ends{};
    auto& [input, output, errors, control] = ends;
    for (auto* pipe : {&input, &output, &errors}) check(::pipe2(pipe->data(), O_CLOEXEC), "pipe");
    check(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, control.data()), "socketpair");
    if (check(::fork(), "cannot fork the interpreter") != 0) {
      return arrange_with_passed_fds(
          {stream, stream, stream, input[1], output[0], errors[0], control[0]});
    }
    ::setsid();
    arrange_fds({input[0], output[1], errors[1], control[1]});
    check(::close_range(4, UINT_MAX, 0), "close_range");
    // An exception would run the destructors of the server's objects in this copy of the process.
    std::longjmp(*interpreter_, 1);  // NOLINT(cert-err52-cpp)
  }

  const SocketMessage& message_;
  SpawnRequest request_;
  std::jmp_buf* interpreter_;
  std::vector<char*> arguments_;
  std::vector<char*> environment_;
  // The child opens these fds, so no Fd may own them: the server would close its own of that
  // number.
  std::vector<int> own_fds_;
  size_t first_own_fd_ = 0;
  unsigned uid_ = ::geteuid();
  unsigned gid_ = ::getegid();
  std::string failure_;
};

void serve_request(const SocketMessage& message, std::jmp_buf* interpreter) {
  if (message.fds.size() < SpawnRequest::kFirstExtraFd) return;
  const int reply = message.fds[SpawnRequest::kReplyFd].get();
  try {
    const Fd process = InitProcess(message, interpreter).start();
    if (!send_reply(reply, ReplyCode::ok, {}, process.get())) send_signal(process, SIGKILL);
  } catch (const std::exception& error) {
    send_reply(reply, ReplyCode::failed, error.what());
  }
}

}  // namespace

void run_fork_server(std::jmp_buf* interpreter) {
  std::ignore = ::signal(SIGCHLD, SIG_IGN);  // The kernel then reaps every child.
  RequestSource requests;
  while (const auto message = requests.next()) serve_request(*message, interpreter);
}

}  // namespace sandhost::bundled::confinement
