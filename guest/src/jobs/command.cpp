// Runs a command, on pipes or on a terminal.
#include <fcntl.h>
#include <sys/ioctl.h>
#include <termios.h>

#include <cstdlib>

#include "jobs/job.hpp"
#include "processes/environment.hpp"
#include "stream/capped_output.hpp"

namespace sandhost::guest {
namespace {

struct Source {
  Type stream;
  Fd fd;
  std::optional<CappedOutput> capped;
};

class CommandJob : public Job {
 public:
  CommandJob(Sandbox& sandbox, const Channel& channel, const protocol::Command& command)
      : Job(sandbox, channel),
        on_terminal_(command.terminal.columns > 0),
        breaches_before_(sandbox.watchdog.breaches()) {
    Launch launch{
        .arguments = command.arguments,
        .environment = merged(on_terminal_ ? merged({"TERM=xterm-256color"}, sandbox.environment)
                                           : sandbox.environment,
                              command.environment),
        .folder = sandbox.workspace.path()};
    launch.arguments.at(0) = sandbox.options.locate(launch.arguments.at(0));
    if (!command.folder.empty()) {
      sandbox.workspace.open_folder(command.folder);  // Refuses one that leads outside.
      launch.folder =
          command.folder.starts_with('/') ? command.folder : launch.folder + "/" + command.folder;
    }
    mark_with_job(sandbox, channel, 0);
    if (on_terminal_) {
      start_on_terminal(launch, command.terminal);
    } else {
      Program program(sandbox.children, launch, protocol::Driver::none);
      child_ = std::move(program.child);
      input_ = std::move(program.input);
      sources_.push_back({Type::out, std::move(program.output), {}});
      sources_.push_back({Type::err, std::move(program.errors), {}});
    }
    for (Source& source : sources_) {
      if (command.output_limit) source.capped.emplace(source.stream, command.output_limit);
    }
    sandbox.watchdog.arm();
  }

  void watch(Poller& poller) const override {
    feed_.watch(poller, input_);
    if (!channel_.has_room()) return;
    if (linger_until_) poller.wake_at(*linger_until_);
    for (const Source& source : sources_) poller.want_read(source.fd);
  }

  void step(const Poller& poller) override {
    if (feed_.flush(input_, channel_) && !on_terminal_) input_.close();
    const std::optional<int> status = child_.status();
    size_t moved = 0;
    for (Source& source : sources_) {
      if (!status && !poller.ready(source.fd)) continue;
      moved += source.capped ? source.capped->read(source.fd, channel_)
                             : channel_.relay(source.stream, source.fd);
    }
    if (!status) return;

    if (!linger_until_) linger_until_ = Clock::now() + kLinger;
    if (Clock::now() >= *linger_until_) moved_late_ += moved;
    const bool all_closed = std::ranges::none_of(sources_, [](const Source& s) { return !!s.fd; });
    const bool drained = (moved == 0 && channel_.has_room()) || moved_late_ > 2 * kPipeCapacity;
    const bool stopped = outcome_.ending == protocol::EndReason::stopped;
    if (all_closed || (drained && Clock::now() >= *linger_until_) || (stopped && moved == 0)) {
      finish(*status);
    }
  }

  void input(std::string_view bytes) override { feed_.add(bytes); }

  void input_end() override {
    if (on_terminal_) feed_.add("\x04");
    feed_.end();
  }

  void stop() override {
    outcome_.ending = protocol::EndReason::stopped;
    child_.kill_tree();
  }

  void signal(int number) override { child_.signal_group(number); }

  void resize(protocol::TerminalSize size) override {
    const winsize window{size.rows, size.columns, 0, 0};
    if (on_terminal_) ::ioctl(*input_, TIOCSWINSZ, &window);
  }

 private:
  void start_on_terminal(Launch& launch, protocol::TerminalSize size) {
    constexpr int kFlags = O_RDWR | O_NOCTTY | O_CLOEXEC;
    input_ = non_blocking(Fd(check(::posix_openpt(kFlags), "/dev/ptmx")));
    check(::unlockpt(*input_), "/dev/ptmx");
    const char* name = ::ptsname(*input_);
    if (!name) fail("/dev/ptmx");
    const Fd terminal(check(::open(name, kFlags), name));
    CommandJob::resize(size);
    launch.fds = {*terminal, *terminal, *terminal};
    launch.controlling_terminal = true;
    child_ = sandbox_.children.start(launch);
    sources_.push_back({Type::out, Fd(check(::fcntl(*input_, F_DUPFD_CLOEXEC, 0), "dup")), {}});
  }

  void finish(int status) {
    for (Source& source : sources_) {
      if (source.capped) source.capped->finish(channel_);
      if (!on_terminal_) sandbox_.discard_rest(std::move(source.fd));
    }
    sandbox_.watchdog.check_disk();
    sandbox_.describe_exit(status, breaches_before_, outcome_, channel_);
    channel_.end(outcome_);
  }

  bool on_terminal_;
  Watchdog::Tally breaches_before_;
  Child child_;
  Fd input_;
  InputFeed feed_;
  std::vector<Source> sources_;
  std::optional<Clock::time_point> linger_until_;
  size_t moved_late_ = 0;
  protocol::Outcome outcome_;
};

}  // namespace

JobPtr start_command(Sandbox& sandbox, const Channel& channel, const protocol::Command& command) {
  return std::make_unique<CommandJob>(sandbox, channel, command);
}

}  // namespace sandhost::guest
