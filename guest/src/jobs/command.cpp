// The `command` job runs a command, on pipes or on a terminal.
#include <fcntl.h>
#include <sys/ioctl.h>
#include <termios.h>

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "base/clock.hpp"
#include "base/poller.hpp"
#include "jobs/caller_path.hpp"
#include "jobs/change_listing.hpp"
#include "jobs/cpu_monitor.hpp"
#include "jobs/job.hpp"
#include "jobs/job_tags.hpp"
#include "jobs/sandbox_state.hpp"
#include "jobs/start.hpp"
#include "limits/watchdog.hpp"
#include "posix/error.hpp"
#include "posix/fd.hpp"
#include "processes/environment.hpp"
#include "processes/piped_process.hpp"
#include "processes/process_manager.hpp"
#include "protocol/protocol.hpp"
#include "stream/capped_output.hpp"
#include "stream/input_forwarder.hpp"
#include "stream/job_channel.hpp"

namespace sandhost::guest {
namespace {

// Holds one of the command's output streams. `capped` is empty if the output has no limit.
struct OutputSource {
  Type stream;
  Fd fd;
  std::optional<CappedOutput> capped;
};

class CommandJob : public GuestJob {
 public:
  CommandJob(SandboxState& sandbox, const JobChannel& channel, const protocol::Command& command)
      : GuestJob(sandbox, channel),
        on_terminal_(command.terminal.columns > 0),
        cpu_(channel_, command.cpu, sandbox.options.slowdown()),
        breaches_before_(sandbox.watchdog.breaches()) {
    if (command.lists_changes) {
      waiting_ = command;
      listing_.emplace(sandbox.folders);
    } else {
      start(command);
    }
  }

  void watch(Poller& poller) const override {
    if (waiting_ || has_exited_) {
      if (channel_.has_room()) poller.wake_now();
      return;
    }
    forwarder_.watch(poller, input_);
    cpu_.watch(poller);
    if (!channel_.has_room()) return;
    if (linger_until_) poller.wake_at(*linger_until_);
    for (const OutputSource& source : sources_) poller.want_read(source.fd);
  }

  void step(const Poller& poller) override {
    if (waiting_) return start_once_listed();
    if (has_exited_) return end_once_listed();
    if (forwarder_.flush(input_, channel_) && !on_terminal_) input_.reset();
    if (cpu_.step(child_) && outcome_.ending != protocol::EndReason::stopped) stop();
    const std::optional<int> status = child_.status();
    size_t moved = 0;
    for (OutputSource& source : sources_) {
      if (!status && !poller.ready(source.fd)) continue;
      moved += source.capped ? source.capped->read(source.fd, channel_)
                             : channel_.relay(source.stream, source.fd);
    }
    if (!status) return;

    // The command has exited, but its children may still hold its pipes. Their output is awaited
    // for kLinger, and after that the job ends as soon as the pipes are empty.
    if (!linger_until_) linger_until_ = Clock::now() + kLinger;
    if (Clock::now() >= *linger_until_) late_bytes_ += moved;
    const bool all_closed =
        std::ranges::none_of(sources_, [](const OutputSource& s) { return !!s.fd; });
    const bool drained = (moved == 0 && channel_.has_room()) || late_bytes_ > 2 * kPipeCapacity;
    const bool stopped = outcome_.ending == protocol::EndReason::stopped;
    if (all_closed || (drained && Clock::now() >= *linger_until_) || (stopped && moved == 0)) {
      finish(*status);
    }
  }

  void input(std::string_view bytes) override { forwarder_.add(bytes); }

  void input_end() override {
    // A terminal has no end of input but Ctrl-D.
    if (on_terminal_) forwarder_.add("\x04");
    forwarder_.end();
  }

  void stop() override {
    if (waiting_) return GuestJob::stop();
    if (has_exited_) return;
    outcome_.ending = protocol::EndReason::stopped;
    cpu_.record(child_, outcome_);
    child_.kill_tree();
  }

  void signal(int number) override {
    if (waiting_) early_signal_ = number;
    child_.signal_group(number);
  }

  void resize(protocol::TerminalSize size) override {
    if (waiting_) waiting_->terminal = size;
    const winsize window{size.rows, size.columns, 0, 0};
    if (on_terminal_) ::ioctl(input_.get(), TIOCSWINSZ, &window);
  }

 private:
  void start_once_listed() {
    if (!waiting_ || !listing_ || !listing_->begin(channel_)) return;
    const protocol::Command command = std::move(*waiting_);
    waiting_.reset();
    start(command);
    if (early_signal_ != 0) child_.signal_group(early_signal_);
  }

  void end_once_listed() {
    if (!listing_ || listing_->send_some(channel_)) channel_.end(outcome_);
  }

  void start(const protocol::Command& command) {
    LaunchSpec launch{
        .arguments = command.arguments,
        .environment = merge_environment(
            on_terminal_ ? merge_environment({"TERM=xterm-256color"}, sandbox_.environment)
                         : sandbox_.environment,
            command.environment),
        .folder = sandbox_.workspace.path()};
    launch.arguments.at(0) = sandbox_.options.resolve_program(launch.arguments.at(0));
    if (!command.folder.empty()) {
      // Opening the folder throws if a file call could not reach it.
      CallerPath(sandbox_, command.folder).open_folder();
      launch.folder =
          command.folder.starts_with('/') ? command.folder : launch.folder + "/" + command.folder;
    }
    tag_with_job(sandbox_, channel_, 0);
    if (on_terminal_) {
      start_on_terminal(launch, command.terminal);
    } else {
      PipedProcess process(sandbox_.processes, launch, protocol::Driver::none);
      child_ = std::move(process.handle);
      input_ = std::move(process.input);
      sources_.push_back({Type::out, std::move(process.output), {}});
      sources_.push_back({Type::err, std::move(process.errors), {}});
    }
    for (OutputSource& source : sources_) {
      if (command.output_limit) source.capped.emplace(source.stream, command.output_limit);
    }
    sandbox_.watchdog.start_watching();
    cpu_.start(CpuMonitor::Work::code);
  }

  void start_on_terminal(LaunchSpec& launch, protocol::TerminalSize size) {
    constexpr int kFlags = O_RDWR | O_NOCTTY | O_CLOEXEC;
    input_ = non_blocking(Fd(check(::posix_openpt(kFlags), "/dev/ptmx")));
    check(::unlockpt(input_.get()), "/dev/ptmx");
    const char* name = ::ptsname(input_.get());
    if (!name) fail("/dev/ptmx");
    const Fd terminal(check(::open(name, kFlags), name));
    CommandJob::resize(size);
    launch.fds = {terminal.get(), terminal.get(), terminal.get()};
    launch.controlling_terminal = true;
    child_ = sandbox_.processes.start(launch);
    sources_.push_back(
        {Type::out, Fd(check(::fcntl(input_.get(), F_DUPFD_CLOEXEC, 0), "dup")), {}});
  }

  void finish(int status) {
    cpu_.record(child_, outcome_);
    for (OutputSource& source : sources_) {
      if (source.capped) source.capped->finish(channel_);
      if (!on_terminal_) sandbox_.drain_in_background(std::move(source.fd));
    }
    sandbox_.watchdog.storage().check_now();
    sandbox_.describe_exit(status, breaches_before_, outcome_, channel_);
    has_exited_ = true;
    end_once_listed();
  }

  bool on_terminal_;
  CpuMonitor cpu_;
  BreachCounts breaches_before_;
  ProcessHandle child_;
  Fd input_;
  InputForwarder forwarder_;
  std::vector<OutputSource> sources_;
  std::optional<Clock::time_point> linger_until_;
  // The bytes read since lingering ended, which bound the wait for a child that keeps writing.
  size_t late_bytes_ = 0;
  protocol::Outcome outcome_;
  std::optional<ChangeListing> listing_;
  // The command waits here until the listing has begun, with any signal that is sent meanwhile.
  std::optional<protocol::Command> waiting_;
  int early_signal_ = 0;
  bool has_exited_ = false;
};

}  // namespace

JobPtr start_command(SandboxState& sandbox, const JobChannel& channel,
                     const protocol::Command& command) {
  sandbox.held_script.reset();
  return std::make_unique<CommandJob>(sandbox, channel, command);
}

}  // namespace sandhost::guest
