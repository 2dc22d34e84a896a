#include "common/confinement/helper/warden.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>

#include "common/confinement/confine/restrict.hpp"
#include "common/confinement/helper/hiding.hpp"
#include "common/confinement/helper/private_folder.hpp"
#include "common/confinement/helper/referee.hpp"
#include "common/confinement/helper/task_counter.hpp"
#include "landlock/ruleset.hpp"

namespace sandhost::bundled::local {
namespace {

using Access = landlock::Access;

// Nothing can leave the guest's process group, so one signal ends the sandbox.
class ProcessGroup {
 public:
  explicit ProcessGroup(pid_t leader) : leader_(leader) { ::setpgid(leader, leader); }
  ProcessGroup(const ProcessGroup&) = delete;
  ProcessGroup& operator=(const ProcessGroup&) = delete;
  ~ProcessGroup() {
    ::kill(-leader_, SIGKILL);
    while (::waitpid(-1, nullptr, __WALL) > 0) {
    }
  }

 private:
  pid_t leader_;
};

// Python must list a folder to import from it, and Landlock passes that right down. So the names
// of hidden files can be listed, though none can be opened.
void allow_all_but_hidden(landlock::Ruleset& rules, const std::string& path,
                          const HiddenPaths& hidden) {
  const bool holds_hidden = hidden.has_any_within(path);
  // A symlink needs no rule: what it leads to has its own.
  const Fd place(::open(path.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC));
  if (place) rules.allow(place, holds_hidden ? Access::list : Access::read);
  if (!holds_hidden) return;
  for (const std::string& each : hidden.shown_in(path)) allow_all_but_hidden(rules, each, hidden);
}

landlock::Ruleset rules_for_code(const Plan& plan, const Order& order, const Strings& writable,
                                 landlock::Scope scope) {
  landlock::Ruleset rules(order.numbers.landlock_abi, scope);
  for (const Exposure& each : plan.view) {
    if (each.way == Exposure::Way::link) continue;
    if (plan.hidden.empty()) {
      rules.allow(each.source, Access::read);
    } else {
      allow_all_but_hidden(rules, real_path(each.source), HiddenPaths(plan.hidden));
    }
  }
  for (const char* path : {"/etc/passwd", "/etc/group", "/etc/nsswitch.conf", "/proc/cpuinfo",
                           "/proc/meminfo", "/proc/stat", "/proc/loadavg", "/proc/uptime"}) {
    rules.allow(path, Access::read);
  }
  for (const char* path : {"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"}) {
    rules.allow(path, Access::device);
  }
  for (const std::string& folder : writable) rules.allow(folder, Access::all);
  return rules;
}

// Sends the warden the seccomp listener, and then only a failure.
void become_guest(const Plan& plan, const Fd& guest, Order order, const Message& message,
                  const std::string& home, int report) {
  check(::setpgid(0, 0), "setpgid");
  join_cgroups(message, order.numbers.passed_fds);
  // The warden enforces that limit. It says when it has begun to trace this process.
  const bool is_counted = std::exchange(order.numbers.process_rlimit, 0) != 0;
  if (is_counted && !receive_message(report)) return;
  apply_limits(order.numbers);
  if (const rlimit size{order.numbers.disk_bytes, order.numbers.disk_bytes}; size.rlim_max != 0) {
    ::setrlimit(RLIMIT_FSIZE, &size);
  }
  const Strings writable{home + "/workspace", home + "/tmp"};
  for (const std::string& folder : writable) make_folders(folder);
  check(::chdir(writable[0].c_str()), writable[0]);

  // The guest needs /proc to find its processes. It shuts each of them out of it, but must not
  // isolate them from each other.
  const landlock::Ruleset for_code = rules_for_code(plan, order, writable, landlock::Scope::files);
  landlock::Ruleset for_guest =
      rules_for_code(plan, order, writable, landlock::Scope::files_and_ipc);
  for_guest.allow("/proc", Access::read);
  for_guest.allow(guest, Access::read);
  drop_capabilities();
  seccomp::install_allowlist_filter();
  seccomp::install_seal_filter(order.numbers.is_memory_measured);
  if (is_counted) seccomp::install_fork_tracing_filter();
  for_guest.enforce();
  send_answer(report, Answer::done, {}, seccomp::install_fallback_filter().get());

  order.arguments.insert(order.arguments.end(), {"--landlock-fd", "3"});
  order.environment.insert(order.environment.end(),
                           {"TMPDIR=" + writable[1], "HOME=" + writable[1]});
  // Git takes a config that it may not read for a fatal error.
  order.environment.emplace_back("GIT_CONFIG_NOSYSTEM=1");
  const Fd program(check(::fcntl(guest.get(), F_DUPFD_CLOEXEC, 10), "dup"));
  const int stream = message.fds[Order::stream_slot].get();
  std::vector fds{stream, stream, stream, for_code.fd()};
  if (order.numbers.has_memory_events) {
    order.arguments.insert(order.arguments.end(), {"--memory-events", std::to_string(fds.size())});
    fds.push_back(message.fds.at(Order::first_extra_slot).get());
  }
  arrange_fds(fds);
  ::execveat(program.get(), "", pointers(order.arguments).data(),
             pointers(order.environment).data(), AT_EMPTY_PATH);
  fail("cannot start the guest " + plan.guest + " (it must be executable by everyone)");
}

sigset_t warden_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGTERM, SIGINT, SIGHUP, SIGCHLD}) sigaddset(&signals, number);
  return signals;
}

// The guest is not reaped yet, so that the group's number cannot be reused before it is killed.
bool has_ended_or_stopped(pid_t guest) {
  siginfo_t change{};
  ::waitid(P_PID, static_cast<id_t>(guest), &change, WEXITED | WSTOPPED | WNOHANG | WNOWAIT);
  return change.si_pid != 0;
}

// Until the guest ends, or is stopped and so cannot enforce the limits, or the warden is told to.
void referee_calls(const Fd& listener, pid_t guest, const std::string& home,
                   std::optional<TaskCounter>& counter) {
  const sigset_t signals = warden_signals();
  const Fd signalled(check(::signalfd(-1, &signals, SFD_CLOEXEC), "signalfd"));
  for (;;) {
    std::array<pollfd, 2> events{{{signalled.get(), POLLIN, 0}, {listener.get(), POLLIN, 0}}};
    ::poll(events.data(), events.size(), -1);
    if (events[0].revents) {
      signalfd_siginfo signal{};
      if (::read(signalled.get(), &signal, sizeof signal) < 0 || signal.ssi_signo != SIGCHLD) {
        return;
      }
      if (counter ? !counter->resume_tasks() : has_ended_or_stopped(guest)) return;
    }
    if (events[1].revents & POLLIN) {
      answer_call(listener, guest, home);
    } else if (events[1].revents) {
      return;
    }
  }
}

void guard(const Plan& plan, const Fd& guest, Order order, Message& message) {
  std::ignore = ::signal(SIGCHLD, SIG_DFL);
  check(::setsid(), "setsid");
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  const PrivateFolder home(plan.workspace, plan.owner);
  FdPair report = make_sockets(SOCK_SEQPACKET);
  const uint32_t allowance = order.numbers.process_rlimit;
  const pid_t pid = check(::fork(), "fork");
  if (pid == 0) {
    report.near.reset();
    const int far = ::fcntl(report.far.get(), F_DUPFD_CLOEXEC, 10);
    try {
      become_guest(plan, guest, std::move(order), message, home.path(), far);
    } catch (const std::exception& error) {
      send_answer(far, Answer::failed, error.what());
    }
    ::_exit(1);
  }
  const ProcessGroup group(pid);
  report.far.reset();
  std::optional<TaskCounter> counter;
  if (allowance) {
    counter.emplace(pid, allowance);
    send_answer(report.near.get(), Answer::done);
  }
  Fd listener;
  while (auto answer = receive_message(report.near.get())) {
    if (answer->fds.empty()) throw std::runtime_error(answer->bytes.substr(1));
    listener = std::move(answer->fds[0]);
  }
  if (!listener) throw std::runtime_error("the guest died as it started");
  if (!send_answer(message.fds[Order::answer_slot].get(), Answer::done, {},
                   open_process(::getpid()).get())) {
    return;
  }
  message.fds.clear();
  referee_calls(listener, pid, home.path(), counter);
}

}  // namespace

void block_warden_signals() {
  const sigset_t signals = warden_signals();
  ::sigprocmask(SIG_BLOCK, &signals, nullptr);
}

void run_warden(const Plan& plan, const Fd& guest, Order order, Message& message) {
  try {
    guard(plan, guest, std::move(order), message);
  } catch (const std::exception& error) {
    if (!message.fds.empty()) {
      send_answer(message.fds[Order::answer_slot].get(), Answer::failed, error.what());
    }
  }
}

}  // namespace sandhost::bundled::local
