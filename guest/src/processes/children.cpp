#include "processes/children.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <cerrno>
#include <csignal>
#include <set>

namespace sandhost::guest {
namespace {

constexpr int kMaxKillRounds = 200;

std::vector<char*> pointers(const Strings& strings) {
  std::vector<char*> result;
  result.reserve(strings.size() + 1);
  for (const std::string& each : strings) result.push_back(const_cast<char*>(each.c_str()));
  result.push_back(nullptr);
  return result;
}

// Some backends forbid setsid. The session's id then goes in RLIMIT_LOCKS, which children inherit
// and Linux does not enforce, so that an orphan can still be traced to the job that started it.
void start_session() {
  if (::setsid() >= 0) return;
  const auto id = static_cast<rlim_t>(::getpid());
  const rlimit mark{id, id};
  ::setrlimit(RLIMIT_LOCKS, &mark);
}

pid_t session_of(const ProcessInfo& process) {
  if (process.session != ::getsid(0)) return process.session;
  const std::string limits = read_whole(process.proc_folder() + "limits");
  return static_cast<pid_t>(number_after(limits, "Max file locks"));
}

// Kills the processes that `is_root` picks, and their descendants. They all get `first_signal`
// first, so that none can fork out of reach or act on another's death.
void kill_trees(int first_signal, const auto& is_root) {
  std::set<pid_t> doomed;
  for (int round = 0; round < kMaxKillRounds; ++round) {
    const size_t known = doomed.size();
    for (const ProcessInfo& process : descendants()) {
      const bool belongs = is_root(process) || doomed.contains(process.parent);
      if (belongs && doomed.insert(process.pid).second) ::kill(process.pid, first_signal);
    }
    if (doomed.size() == known) break;
  }
  for (const pid_t pid : doomed) ::kill(pid, SIGKILL);
}

}  // namespace

void execute(const Strings& arguments, const Strings& environment) {
  std::vector<char*> argv = pointers(arguments);
  std::vector<char*> envp = pointers(environment);
  char** const own = std::exchange(environ, envp.data());  // execvp searches this PATH.
  ::execvp(argv[0], argv.data());
  environ = own;
}

Child::Child(Children& children, pid_t pid) : children_(&children), pid_(pid) {
  children.statuses_[pid].reset();
}

Child& Child::operator=(Child&& other) noexcept {
  std::swap(children_, other.children_);
  std::swap(pid_, other.pid_);
  return *this;
}

Child::~Child() {
  if (children_) children_->statuses_.erase(pid_);
}

std::optional<int> Child::status() const {
  return children_ ? children_->statuses_[pid_] : std::nullopt;
}

void Child::signal(int number) const {
  if (children_ && !status()) ::kill(pid_, number);
}

void Child::signal_group(int number) const {
  if (children_ && !status() && ::kill(-pid_, number) < 0) signal(number);
}

void Child::kill_tree() const {
  if (!children_) return;
  const bool alive = !status();
  kill_trees(children_->first_signal_, [&](const ProcessInfo& process) {
    return (alive && process.pid == pid_) || session_of(process) == pid_;
  });
  signal(SIGKILL);
}

// gVisor hangs up a whole process group when one of it dies while another is stopped.
Children::Children(const Options& options) : first_signal_(options.on_gvisor ? SIGKILL : SIGSTOP) {
  if (options.landlock_fd >= 0) {
    check(::fcntl(options.landlock_fd, F_SETFD, FD_CLOEXEC), "--landlock-fd");
    restrict_to(Fd(options.landlock_fd));
  }
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  // Everything is blocked, so that code which signals its whole group does not end the guest.
  sigset_t signals;
  sigfillset(&signals);
  ::sigprocmask(SIG_SETMASK, &signals, nullptr);
  sigemptyset(&signals);
  sigaddset(&signals, SIGCHLD);
  exits_ = Fd(check(::signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC), "signalfd"));
}

void Children::become(const Launch& launch, int report_fd) const {
  const int count = static_cast<int>(launch.fds.size());
  report_fd = ::fcntl(report_fd, F_DUPFD_CLOEXEC, count);
  const auto require = [&](bool succeeded) {
    if (succeeded) return;
    const int number = errno;
    ::_exit(::write(report_fd, &number, sizeof number) > 0 ? 127 : 126);
  };

  for (const Fd& ruleset : rulesets_)
    require(::syscall(SYS_landlock_restrict_self, *ruleset, 0) == 0);
  start_session();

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

Child Children::start(const Launch& launch) {
  Ends report = make_pipe();
  const std::string subject = "cannot start " + in_quotes(launch.arguments.at(0));
  const pid_t pid = check(::fork(), subject);
  if (pid == 0) become(launch, *report.write);
  report.write.close();
  int number = 0;
  if (::read(*report.read, &number, sizeof number) > 0) {
    errno = number;
    fail(subject);
  }
  return {*this, pid};
}

Child Children::adopt(pid_t pid) {
  Child child(*this, pid);
  reap();  // If it died before SIGCHLD was blocked, no signal is coming.
  return child;
}

bool Children::reap() {
  int status = 0;
  pid_t pid = 0;
  while ((pid = ::waitpid(-1, &status, WNOHANG | __WALL)) > 0) {
    if (const auto found = statuses_.find(pid); found != statuses_.end()) found->second = status;
  }
  return pid == 0;
}

void Children::step(const Poller& poller) {
  if (!poller.ready(exits_)) return;
  read_some(exits_);
  reap();
}

void Children::kill_started_since(const Moment& moment, pid_t interpreter) {
  const pid_t guest = ::getpid();
  kill_trees(first_signal_, [&](const ProcessInfo& process) {
    if (!moment.precedes(process) || statuses_.contains(process.pid)) return false;
    // An orphan is the interpreter's, unless it is in the session of some other command.
    const pid_t session = session_of(process);
    const bool of_a_command = session != interpreter && statuses_.contains(session);
    return process.parent == interpreter || (process.parent == guest && !of_a_command);
  });
}

void Children::kill_all() {
  const auto deadline = Clock::now() + std::chrono::seconds(5);
  while (reap() && Clock::now() < deadline) {
    if (::getpid() == 1) {
      ::kill(-1, SIGKILL);
    } else {
      kill_trees(first_signal_, [](const ProcessInfo&) { return true; });
    }
    pollfd exits{*exits_, POLLIN, 0};
    ::poll(&exits, 1, 10);
    read_some(exits_);
  }
}

}  // namespace sandhost::guest
