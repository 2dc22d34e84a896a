#include "kit/worker_process.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <iostream>
#include <utility>

#include "posix/error.hpp"
#include "support/environment.hpp"
#include "support/leaks.hpp"

namespace sandhost::testing {
namespace {

constexpr size_t kMaxFindingBytes = 16384;
constexpr size_t kMaxOutputBytes = 8192;
// A pipe holds this much, so one read gets all that a dead process has left in it.
constexpr size_t kPipeBytes = 65536;

// Returns what the pipe holds now, and closes it at its end.
std::string read_waiting(Fd& pipe) {
  if (!pipe) return {};
  std::string bytes(kPipeBytes, '\0');
  const ssize_t count = ::read(pipe.get(), bytes.data(), bytes.size());
  if (count == 0) pipe.reset();
  bytes.resize(std::max<ssize_t>(count, 0));
  return bytes;
}

// Sends one line of JSON.
void send_progress(int pipe, Progress progress) {
  if (progress.text.size() > kMaxFindingBytes) progress.text.resize(kMaxFindingBytes);
  const nlohmann::json message = progress;
  write_all(pipe, message.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + '\n',
            "cannot report to the parent process");
}

// An exception must not unwind the stack that the child has copied from its parent.
[[noreturn]] void be_worker(const std::function<void(const ProgressSink&)>& work, pid_t parent,
                            const Fd& progress, const Fd& output) {
  // In a group of its own, the worker gets no Ctrl-C, and its `kill(0, ...)` spares the parent.
  ::setpgid(0, 0);
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (::getppid() != parent) ::_exit(1);
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  ::dup2(output.get(), STDOUT_FILENO);
  ::dup2(output.get(), STDERR_FILENO);
  // A crash would lose what the plugin had printed into a buffer.
  std::ignore = std::setvbuf(stdout, nullptr, _IONBF, 0);
  int status = 0;
  try {
    work([&](const Progress& news) { send_progress(progress.get(), news); });
  } catch (const std::exception& error) {
    std::cerr << "sandhost: " << error.what() << '\n';
    status = 1;
  } catch (...) {
    std::terminate();
  }
  std::exit(status);
}

}  // namespace

SignalQueue::SignalQueue() {
  sigset_t wanted{};
  ::sigemptyset(&wanted);
  std::ignore = std::signal(SIGCHLD, SIG_DFL);
  for (const int number : {SIGCHLD, SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM}) {
    // A signal that the caller ignores, as `nohup` does, stays ignored.
    struct sigaction current{};
    ::sigaction(number, nullptr, &current);
    if (current.sa_handler != SIG_IGN) ::sigaddset(&wanted, number);
  }
  queue_.reset(check(::signalfd(-1, &wanted, SFD_CLOEXEC | SFD_NONBLOCK), "signalfd"));
  ::sigprocmask(SIG_BLOCK, &wanted, &earlier_mask_);
}

int SignalQueue::take_stop_signal() const {
  int stop = 0;
  for (signalfd_siginfo received{}; ::read(queue_.get(), &received, sizeof received) > 0;) {
    if (received.ssi_signo != SIGCHLD) stop = static_cast<int>(received.ssi_signo);
  }
  return stop;
}

void SignalQueue::unblock() const {
  ::sigprocmask(SIG_SETMASK, &earlier_mask_, nullptr);
}

WorkerProcess::WorkerProcess(const std::function<void(const ProgressSink&)>& work,
                             const SignalQueue& signals)
    : signals_(&signals), other_children_(children_of(::getpid())) {
  Pipe progress = make_pipe();
  Pipe output = make_pipe();
  progress_pipe_ = non_blocking(std::move(progress.read));
  output_pipe_ = non_blocking(std::move(output.read));
  const pid_t parent = ::getpid();
  std::cout.flush();
  pid_ = check(::fork(), "cannot start a process for the plugin");
  if (pid_ != 0) return;
  progress_pipe_.reset();
  output_pipe_.reset();
  signals.unblock();
  be_worker(work, parent, progress.write, output.write);
}

// Each round orphans the next generation, which then passes to this process.
WorkerProcess::~WorkerProcess() {
  std::vector<pid_t> left;
  const bool is_clean = eventually([&] {
    left = children_of(::getpid());
    std::erase_if(left, [&](pid_t pid) { return std::ranges::count(other_children_, pid) > 0; });
    for (const pid_t pid : left) {
      ::kill(pid, SIGKILL);
      ::waitpid(pid, nullptr, WNOHANG);
    }
    return left.empty();
  });
  if (!is_clean) std::cerr << "sandhost: cannot end the plugin's process " << left[0] << '\n';
}

std::variant<Progress, Ending> WorkerProcess::next(std::chrono::steady_clock::time_point deadline) {
  while (true) {
    if (const int stop = signals_->take_stop_signal()) {
      return Ending{Ending::Cause::interrupted, stop};
    }
    if (int status = 0; !ending_ && ::waitpid(pid_, &status, WNOHANG) == pid_) {
      ending_ = WIFSIGNALED(status) ? Ending{Ending::Cause::killed, WTERMSIG(status)}
                                    : Ending{Ending::Cause::exited, WEXITSTATUS(status)};
    }
    read_pipes();
    if (std::optional<Progress> progress = take_progress()) return *std::move(progress);
    if (ending_) return *ending_;
    const auto left =
        std::chrono::ceil<std::chrono::milliseconds>(deadline - std::chrono::steady_clock::now());
    if (left.count() <= 0) return Ending{Ending::Cause::timed_out};
    std::array<pollfd, 3> fds{{{signals_->fd().get(), POLLIN},
                               {progress_pipe_.get(), POLLIN},
                               {output_pipe_.get(), POLLIN}}};
    ::poll(fds.data(), fds.size(), static_cast<int>(std::min<int64_t>(left.count(), INT32_MAX)));
  }
}

std::string WorkerProcess::take_output() {
  return std::exchange(output_, {});
}

// A plugin that writes to an fd that is not its own can put other text between the reports.
std::optional<Progress> WorkerProcess::take_progress() {
  for (size_t end = 0; (end = progress_.find('\n')) != std::string::npos;) {
    const nlohmann::json message = nlohmann::json::parse(progress_.substr(0, end), nullptr, false);
    progress_.erase(0, end + 1);
    if (message.contains("kind") && message.contains("text")) return message.get<Progress>();
  }
  return std::nullopt;
}

void WorkerProcess::read_pipes() {
  progress_ += read_waiting(progress_pipe_);
  const std::string printed = read_waiting(output_pipe_);
  std::cerr << printed;
  output_ += printed;
  if (output_.size() > kMaxOutputBytes) output_.erase(0, output_.size() - kMaxOutputBytes);
}

}  // namespace sandhost::testing
