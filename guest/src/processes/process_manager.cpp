#include "processes/process_manager.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstddef>
#include <exception>
#include <set>
#include <tuple>

#include <sandhost/guest.h>

#include "base/clock.hpp"
#include "base/error.hpp"
#include "base/io.hpp"
#include "landlock/ruleset.hpp"
#include "posix/error.hpp"
#include "posix/files.hpp"
#include "posix/process.hpp"
#include "procfs/process_table.hpp"

namespace sandhost::guest {
namespace {

constexpr int kMaxKillRounds = 200;
constexpr std::chrono::seconds kLongestKill{5};

// Some backends forbid setsid. The session's id is then recorded in RLIMIT_LOCKS, which children
// inherit and Linux does not enforce, so that an orphan can still be traced to its job.
void start_session() {
  if (::setsid() >= 0) return;
  const auto id = static_cast<rlim_t>(::getpid());
  const rlimit mark{id, id};
  ::setrlimit(RLIMIT_LOCKS, &mark);
}

// Returns the process's session, or the id that start_session() recorded in place of one.
pid_t session_of(const ProcessInfo& process) {
  if (process.session != ::getsid(0)) return process.session;
  const std::string limits = read_file(process.proc_folder() + "limits");
  return static_cast<pid_t>(number_after(limits, "Max file locks"));
}

// Kills the processes that `is_root` selects, and their descendants. All of them get `first_signal`
// before any gets SIGKILL, so that none can fork out of reach or react to another's death.
void kill_trees(int first_signal, const auto& is_root) {
  std::set<pid_t> victims;
  for (int round = 0; round < kMaxKillRounds; ++round) {
    const size_t known = victims.size();
    for (const ProcessInfo& process : descendants()) {
      const bool belongs = is_root(process) || victims.contains(process.parent);
      if (belongs && victims.insert(process.pid).second) ::kill(process.pid, first_signal);
    }
    if (victims.size() == known) break;
  }
  for (const pid_t pid : victims) ::kill(pid, SIGKILL);
}

}  // namespace

void execute(const Strings& arguments, const Strings& environment) {
  std::vector<char*> argv = c_str_array(arguments);
  std::vector<char*> envp = c_str_array(environment);
  // execvp searches the PATH in `environ`, which must be the child's.
  char** const own = std::exchange(environ, envp.data());
  ::execvp(argv[0], argv.data());
  environ = own;
}

ProcessHandle::ProcessHandle(ProcessManager& manager, pid_t pid, const ProcessTimestamp& alone_at)
    : manager_(&manager), pid_(pid) {
  manager.children_.insert_or_assign(pid, ProcessManager::Child{UsageMeter(pid, alone_at)});
}

ProcessHandle& ProcessHandle::operator=(ProcessHandle&& other) noexcept {
  std::swap(manager_, other.manager_);
  std::swap(pid_, other.pid_);
  return *this;
}

ProcessHandle::~ProcessHandle() {
  if (manager_) manager_->children_.erase(pid_);
}

std::optional<int> ProcessHandle::status() const {
  if (!manager_) return std::nullopt;
  const auto found = manager_->children_.find(pid_);
  return found == manager_->children_.end() ? std::nullopt : found->second.status;
}

UsageMeter& ProcessHandle::meter() const {
  return manager_->children_.at(pid_).usage;
}

const UsageMeter& ProcessHandle::sample_usage() const {
  meter().sample([&](const ProcessInfo& orphan) { return manager_->is_orphan_of(pid_, orphan); });
  return meter();
}

// A daemon that has appeared since the last job is more likely from a command than from this
// process.
void ProcessHandle::restart_usage(UsageMeter::Figures figures) const {
  meter().sample(
      [&](const ProcessInfo& orphan) {
        return session_of(orphan) == pid_ && orphan.name() != kSaverName;
      },
      figures);
  meter().restart();
}

void ProcessHandle::signal(int number) const {
  if (manager_ && !status()) ::kill(pid_, number);
}

void ProcessHandle::signal_group(int number) const {
  if (!manager_ || status() || ::kill(-pid_, number) == 0) return;
  // OpenShell 0.1 denies signals to a group, so there each member is signalled by itself. They are
  // listed first, because the leader may react by starting another.
  const auto others = errno == EPERM ? descendants() : std::vector<ProcessInfo>();
  signal(number);
  for (const ProcessInfo& process : others) {
    if (process.pid != pid_ && ::getpgid(process.pid) == pid_) ::kill(process.pid, number);
  }
}

void ProcessHandle::kill_tree() const {
  if (!manager_) return;
  const bool alive = !status();
  kill_trees(manager_->first_signal_, [&](const ProcessInfo& process) {
    return (alive && process.pid == pid_) || session_of(process) == pid_;
  });
  signal(SIGKILL);
}

void ProcessHandle::kill_and_wait() const {
  if (!manager_) return;
  kill_tree();
  const auto deadline = Clock::now() + kLongestKill;
  while (manager_->reap() && !status() && Clock::now() < deadline) manager_->wait_for_exit();
}

// SIGSTOP is not used on gVisor, which hangs up a whole process group when one member dies while
// another is stopped.
ProcessManager::ProcessManager(const GuestOptions& options)
    : first_signal_(options.on_gvisor ? SIGKILL : SIGSTOP),
      owns_every_process_(::getpid() == 1 && !options.resumable) {
  if (options.landlock_fd >= 0) {
    restrict_to(take_inherited_fd(options.landlock_fd, SANDHOST_GUEST_LANDLOCK_FD));
  }
  if (options.dumpable) hide_from_children();
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  // Every signal is blocked, so that code which signals its whole process group does not end the
  // guest.
  sigset_t signals;
  sigfillset(&signals);
  ::sigprocmask(SIG_SETMASK, &signals, nullptr);
  sigemptyset(&signals);
  sigaddset(&signals, SIGCHLD);
  exits_ = Fd(check(::signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC), "signalfd"));
}

// Code that runs as the same user could open a dumpable guest's memory and fds. Landlock denies
// that to a process in a domain below the guest's, even if the domain's rules allow everything.
// Its first ABI would also forbid moving a file to another folder.
void ProcessManager::hide_from_children() {
  constexpr uint32_t kAbi = 2;
  if (landlock::abi_version() < kAbi) return;
  landlock::Ruleset everything(kAbi, landlock::Scope::files);
  if (!everything.allow("/", landlock::Access::all)) return;
  check(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "no_new_privs");
  restrict_to(std::move(everything).release());
}

void ProcessManager::exec_in_child(const LaunchSpec& launch, int report_fd) const {
  const int count = static_cast<int>(launch.fds.size());
  report_fd = ::fcntl(report_fd, F_DUPFD_CLOEXEC, count);
  const auto require = [&](bool succeeded) {
    if (succeeded) return;
    const int number = errno;
    ::_exit(::write(report_fd, &number, sizeof number) > 0 ? 127 : 126);
  };

  for (const Fd& ruleset : rulesets_) require(landlock::restrict_self(ruleset.get()) == 0);
  start_session();

  // The fds are first copied above the target range, so that no dup2 overwrites another's source.
  std::vector<int> lifted = launch.fds;
  for (int& fd : lifted) fd = ::fcntl(fd, F_DUPFD_CLOEXEC, count);
  for (int target = 0; const int fd : lifted) require(::dup2(fd, target++) >= 0);
  if (launch.controlling_terminal) require(::ioctl(STDIN_FILENO, TIOCSCTTY, 0) == 0);
  require(::chdir(launch.folder.c_str()) == 0);

  for (int number = 1; number < SIGRTMIN; ++number) std::ignore = ::signal(number, SIG_DFL);
  sigset_t none;
  sigemptyset(&none);
  ::sigprocmask(SIG_SETMASK, &none, nullptr);
  execute(launch.arguments, launch.environment);
  require(false);
  ::_exit(127);
}

// The thread is made with clone, because pthread_create would double the size of the guest's libc.
// It shares the caller's thread-local state, which is safe while CLONE_VFORK suspends the caller.
void ProcessManager::run_restricted(const std::function<void()>& work) const {
  if (rulesets_.empty()) return work();
  std::exception_ptr failure;
  auto restricted = [&] {
    try {
      for (const Fd& ruleset : rulesets_) check(landlock::restrict_self(ruleset.get()), "Landlock");
      work();
    } catch (...) {
      failure = std::current_exception();
    }
    return 0;
  };
  const auto start = [](void* function) {
    return (*static_cast<decltype(restricted)*>(function))();
  };
  alignas(16) static std::array<char, size_t{256} << 10> stack;
  const int flags = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD | CLONE_VFORK;
  check(::clone(start, stack.data() + stack.size(), flags, &restricted), "cannot start a thread");
  if (failure) std::rethrow_exception(failure);
}

ProcessHandle ProcessManager::start(const LaunchSpec& launch) {
  Pipe report = make_pipe();
  const std::string subject = "cannot start " + in_quotes(launch.arguments.at(0));
  const ProcessTimestamp before = ProcessTimestamp::now();
  const pid_t pid = check(::_Fork(), subject);
  if (pid == 0) exec_in_child(launch, report.write.get());
  report.write.reset();
  // The pipe closes without data if exec succeeds. Otherwise the child writes its errno.
  int number = 0;
  if (::read(report.read.get(), &number, sizeof number) > 0) {
    errno = number;
    fail(subject);
  }
  return {*this, pid, before};
}

ProcessHandle ProcessManager::adopt(pid_t pid) {
  ProcessHandle child(*this, pid, ProcessTimestamp::now());
  // If the process died before SIGCHLD was blocked, no signal will announce it.
  reap();
  return child;
}

bool ProcessManager::reap() {
  int status = 0;
  pid_t pid = 0;
  rusage usage{};
  while ((pid = ::wait4(-1, &status, WNOHANG | __WALL, &usage)) > 0) {
    const bool is_orphan = !children_.contains(pid) && !is_saving;
    for (auto& [id, child] : children_) {
      if (id == pid) child.status = status;
      child.usage.note_reaped(pid, usage, is_orphan);
    }
  }
  return pid == 0;
}

// A daemon has left its session, so it is taken to be from whichever child started last before it.
bool ProcessManager::is_orphan_of(pid_t root, const ProcessInfo& process) const {
  if (children_.contains(process.pid) || (is_saving && process.name() == kSaverName)) return false;
  const pid_t session = session_of(process);
  if (children_.contains(session)) return session == root;
  const auto later = children_.upper_bound(root);
  return session > root && (later == children_.end() || later->first > session);
}

void ProcessManager::step(const Poller& poller) {
  if (!poller.ready(exits_)) return;
  read_some(exits_);
  reap();
}

void ProcessManager::kill_started_since(const ProcessTimestamp& since, pid_t interpreter) {
  const pid_t guest = ::getpid();
  kill_trees(first_signal_, [&](const ProcessInfo& process) {
    if (!since.precedes(process) || children_.contains(process.pid)) return false;
    // An orphan belongs to the interpreter, unless it is in the session of some other command.
    const pid_t session = session_of(process);
    const bool of_a_command = session != interpreter && children_.contains(session);
    return process.parent == interpreter || (process.parent == guest && !of_a_command);
  });
}

void ProcessManager::kill_all() {
  const auto deadline = Clock::now() + kLongestKill;
  while (reap() && Clock::now() < deadline) {
    if (owns_every_process_) {
      ::kill(-1, SIGKILL);
    } else {
      kill_trees(first_signal_, [](const ProcessInfo&) { return true; });
    }
    wait_for_exit();
  }
}

void ProcessManager::wait_for_exit() {
  pollfd exits{exits_.get(), POLLIN, 0};
  ::poll(&exits, 1, 10);
  read_some(exits_);
}

}  // namespace sandhost::guest
