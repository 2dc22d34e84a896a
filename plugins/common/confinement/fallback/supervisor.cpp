#include "common/confinement/fallback/supervisor.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <optional>
#include <stdexcept>
#include <tuple>
#include <utility>

#include "common/confinement/cleanup/private_folder.hpp"
#include "common/confinement/fallback/guest_process.hpp"
#include "common/confinement/fallback/notify_handler.hpp"
#include "common/confinement/fallback/task_counter.hpp"
#include "posix/error.hpp"
#include "posix/linux/process.hpp"

namespace sandhost::bundled::confinement {
namespace {

// Owns the guest's process group. Nothing can leave the group, so one signal ends the sandbox.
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

sigset_t supervisor_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGTERM, SIGINT, SIGHUP, SIGCHLD}) sigaddset(&signals, number);
  return signals;
}

// This check leaves the guest unreaped, so that its group's id cannot be reused before the kill.
bool has_ended_or_stopped(pid_t guest) {
  siginfo_t change{};
  ::waitid(P_PID, static_cast<id_t>(guest), &change, WEXITED | WSTOPPED | WNOHANG | WNOWAIT);
  return change.si_pid != 0;
}

// Waits until the guest has been executed, and returns its seccomp listener.
Fd receive_listener(const Fd& from_guest) {
  Fd listener;
  while (auto reply = receive_message(from_guest.get())) {
    if (reply->fds.empty()) throw std::runtime_error(reply->bytes.substr(1));
    listener = std::move(reply->fds[0]);
  }
  if (!listener) throw std::runtime_error("the guest died as it started");
  return listener;
}

// Answers notifications and resumes traced tasks. Returns when the supervisor is told to end, or
// when the guest has ended or been stopped, since a stopped guest cannot enforce the limits.
void run_event_loop(const Fd& listener, pid_t guest, const std::string& home,
                    const seccomp::ShownSize& size, std::optional<TaskCounter>& counter) {
  const sigset_t signals = supervisor_signals();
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
      handle_notification(listener, guest, home, size);
    } else if (events[1].revents) {
      return;
    }
  }
}

void supervise(const HelperConfig& config, const FallbackFiles& files, SpawnRequest request,
               SocketMessage& message) {
  std::ignore = ::signal(SIGCHLD, SIG_DFL);
  check(::setsid(), "setsid");
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  const PrivateFolder home(config.workspace, config.owner);
  SocketPair to_guest = make_socket_pair(SOCK_SEQPACKET);
  const uint32_t process_limit = request.options.process_limit;
  const seccomp::ShownSize size = request.options.shown;
  const pid_t pid = check(::fork(), "fork");
  if (pid == 0) {
    to_guest.near.reset();
    exec_confined_guest(config, files, std::move(request), message, home.path(), to_guest.far);
  }
  const ProcessGroup group(pid);
  to_guest.far.reset();
  std::optional<TaskCounter> counter;
  if (process_limit) {
    counter.emplace(pid, process_limit);
    send_reply(to_guest.near.get(), ReplyCode::ok);
  }
  const Fd listener = receive_listener(to_guest.near);
  if (!send_reply(message.fds[SpawnRequest::kReplyFd].get(), ReplyCode::ok, {},
                  open_pidfd(::getpid()).get())) {
    return;
  }
  message.fds.clear();
  run_event_loop(listener, pid, home.path(), size, counter);
}

}  // namespace

void block_supervisor_signals() {
  const sigset_t signals = supervisor_signals();
  ::sigprocmask(SIG_BLOCK, &signals, nullptr);
}

void run_supervisor(const HelperConfig& config, const FallbackFiles& files, SpawnRequest request,
                    SocketMessage& message) {
  try {
    supervise(config, files, std::move(request), message);
  } catch (const std::exception& error) {
    if (!message.fds.empty()) {
      send_reply(message.fds[SpawnRequest::kReplyFd].get(), ReplyCode::failed, error.what());
    }
  }
}

}  // namespace sandhost::bundled::confinement
