// Runs code: as a script, or as a cell in a session's interpreter.
#include <fcntl.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdlib>

#include "files/changes.hpp"
#include "jobs/job.hpp"
#include "processes/environment.hpp"
#include "stream/capped_output.hpp"

namespace sandhost::guest {
namespace {

using namespace std::chrono_literals;
using protocol::Driver;
using protocol::EndReason;

// How long an interrupted cell has to answer before its interpreter is killed.
constexpr auto kInterruptGrace = 2s;
constexpr auto kReminderInterval = 200ms;
// How long a stopped Python script has to write out a partial line, and the signal that asks it to.
constexpr auto kFlushGrace = 50ms;
constexpr int kFlushSignal = SIGPWR;
// How long Python may buffer heavy output that has no limit.
constexpr auto kLongestBuffering = 50ms;
// How much more output with no limit a stopped run may write. The host gives it one more window,
// even if the reader has stalled, and the rest of that is for returning its files.
constexpr size_t kOutputAfterStop = protocol::kWindowBytes / 4;
constexpr auto kNever = Clock::time_point::max();

// Removes a file that was only needed while the code ran.
class ScratchFile {
 public:
  explicit ScratchFile(std::string path) : path_(std::move(path)) {}
  ScratchFile(const ScratchFile&) = delete;
  ScratchFile& operator=(const ScratchFile&) = delete;
  ~ScratchFile() { ::unlink(path_.c_str()); }
  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

class RunJob : public Job {
 public:
  RunJob(Sandbox& sandbox, const Channel& channel, protocol::Run run)
      : Job(sandbox, channel),
        run_(std::move(run)),
        is_cell_(run_.in_session && run_.language.driver != Driver::none),
        output_(Type::out, run_.output_limit),
        errors_(Type::err, run_.output_limit),
        changes_(sandbox.workspace),
        breaches_before_(sandbox.watchdog.breaches()) {
    if (!run_.has_input) feed_.end();
    if (is_cell_ && run_.has_input) {
      open_cell_input();
    } else {
      begin();
    }
  }

  void watch(Poller& poller) const override {
    if (phase_ == Phase::returning_files && channel_.has_room()) poller.wake_now();
    if (phase_ != Phase::running && phase_ != Phase::lingering) return;
    poller.wake_at(std::min({deadline_, interrupt_again_, flush_due_}));
    feed_.watch(poller, program_->input);
    if (channel_.congested()) return;
    program_->watch_control(poller);
    if (is_output_paused()) return;
    poller.want_read(program_->output);
    poller.want_read(program_->errors);
  }

  void step(const Poller& poller) override {
    if (phase_ == Phase::running) step_running(poller);
    if (phase_ == Phase::lingering) step_lingering(poller);
    if (phase_ == Phase::returning_files && changes_.send_some(channel_)) channel_.end(outcome_);
  }

  void input(std::string_view bytes) override {
    if (phase_ != Phase::receiving_input) return feed_.add(bytes);
    write_all(*cell_input_, bytes, "standard input");
    channel_.acknowledge(bytes.size());
  }

  void input_end() override {
    feed_.end();
    if (phase_ == Phase::receiving_input) begin();
  }

  void stop() override {
    if (phase_ == Phase::receiving_input) Job::stop();
    if (phase_ == Phase::lingering && is_output_paused()) {
      outcome_.ending = EndReason::stopped;
      return finish(program_->child.status().value_or(0), false);
    }
    if (phase_ != Phase::running || outcome_.ending == EndReason::stopped) return;
    outcome_.ending = EndReason::stopped;
    if (is_cell_) {
      deadline_ = Clock::now() + kInterruptGrace;
      if (started_) interrupt_cell();
    } else if (started_ && program_->control) {
      deadline_ = Clock::now() + kFlushGrace;
      program_->child.signal(kFlushSignal);
    } else {
      deadline_ = {};
    }
  }

  void signal(int number) override {
    if (phase_ == Phase::running && started_) program_->child.signal_group(number);
    if (!started_) early_signal_ = number;
  }

 private:
  enum class Phase : uint8_t { receiving_input, running, lingering, returning_files };

  // Output that has no limit is never dropped, so its writer waits instead.
  bool is_output_paused() const {
    const bool stopped = outcome_.ending == EndReason::stopped;
    return run_.output_limit == 0 &&
           (!channel_.has_room() || (stopped && moved_late_ >= kOutputAfterStop));
  }

  // An interpreter outlives its cells, so each cell's standard input is a file that it opens.
  void open_cell_input() {
    std::string path = temporary_folder() + "/.sandhost-stdin-XXXXXX";
    cell_input_ = Fd(check(::mkostemp(path.data(), O_CLOEXEC), "standard input"));
    scratch_.emplace(path);
  }

  void begin() {
    phase_ = Phase::running;
    if (!is_cell_) write_script();
    changes_.remember();
    sandbox_.watchdog.arm();
    if (is_cell_ || run_.language.driver == Driver::python) {
      program_ = sandbox_.take_interpreter(run_.language);
    }
    was_waiting_ = program_ != nullptr;
    if (!was_waiting_ && !run_.in_session) sandbox_.dismiss_interpreters();
    hand_over_code();
  }

  // The script sits in the workspace, as it would for a person, under a name that is free.
  void write_script() {
    script_ = run_.language.file;
    const std::string folder = sandbox_.workspace.path() + "/";
    Fd file;
    while (!(file = Fd(::open((folder + script_).c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                              0666)))) {
      if (errno != EEXIST) fail("cannot write the script");
      script_.insert(0, "_");
    }
    if (run_.in_session) scratch_.emplace(folder + script_);
    write_all(*file, run_.code, "cannot write the script");
  }

  void hand_over_code() {
    mark_with_job(sandbox_, channel_, program_ ? program_->child.pid() : 0);
    if (!is_cell_ && run_.language.driver != Driver::python) return start_plain_script();
    Strings fields{script_};
    if (is_cell_) fields[0] = scratch_ ? scratch_->path() : "";
    if (!program_) {
      program_ = sandbox_.start_interpreter(run_.language, is_cell_ ? Strings() : run_.environment);
      if (!run_.language.preload.empty()) program_->tell("find", run_.language.preload);
    }
    program_->idle_output.move_to(output_, channel_);
    program_->idle_errors.move_to(errors_, channel_);
    program_->idle_output.set_limit(run_.output_limit);
    program_->idle_errors.set_limit(run_.output_limit);

    const bool tell_environment = is_cell_ || was_waiting_;
    fields.push_back(std::to_string(tell_environment ? run_.environment.size() : 0));
    if (tell_environment) {
      fields.insert(fields.end(), run_.environment.begin(), run_.environment.end());
    }
    fields.push_back(run_.code);
    if (run_.language.driver == Driver::python) {
      fields.insert(fields.begin(), std::to_string(run_.output_limit));
    }
    began_ = Moment::now();
    program_->tell(is_cell_ ? "cell" : "script", fields);
    // One that died while it waited will never send a SIGCHLD.
    if (program_->child.status() || !program_->control) replace_waiting_interpreter();
  }

  void start_plain_script() {
    Launch launch{.arguments = run_.language.command,
                  .environment = merged(sandbox_.environment, run_.environment),
                  .folder = sandbox_.workspace.path()};
    launch.arguments.at(0) = sandbox_.options.locate(launch.arguments.at(0));
    constexpr std::string_view kPlaceholder = "{file}";
    for (std::string& argument : launch.arguments) {
      const size_t at = argument.find(kPlaceholder);
      if (at != std::string::npos) argument.replace(at, kPlaceholder.size(), script_);
    }
    began_ = Moment::now();
    program_ = std::make_unique<Program>(sandbox_.children, std::move(launch), Driver::none);
    started_ = true;
  }

  // The interpreter died or declined before it took the code, so a new one can safely have it.
  void replace_waiting_interpreter() {
    if (program_->has_state) sandbox_.lost_state.insert(run_.language.name);
    program_->child.signal(SIGKILL);
    if (!run_.in_session) sandbox_.children.kill_all();
    release_program();
    was_waiting_ = false;
    hand_over_code();
  }

  void release_program() {
    sandbox_.discard_rest(std::move(program_->output));
    sandbox_.discard_rest(std::move(program_->errors));
    program_.reset();
  }

  size_t read_pipes(const Poller& poller) {
    size_t moved = 0;
    if (poller.ready(program_->output)) moved += output_.read(program_->output, channel_);
    if (poller.ready(program_->errors)) moved += errors_.read(program_->errors, channel_);
    return moved;
  }

  bool exchange() {
    const bool heard = program_->exchange();
    was_heard_ |= heard;
    return heard;
  }

  void step_running(const Poller& poller) {
    const size_t moved = read_pipes(poller);
    if (outcome_.ending == EndReason::stopped) moved_late_ += moved;
    const std::optional<int> status = program_->child.status();
    if (status) {
      for (int reads = 0; reads < 1024 && exchange();) ++reads;
    } else if (poller.ready(program_->control)) {
      exchange();
    }
    while (const auto message = program_->next_message()) {
      if (message->kind == "declined" && was_waiting_ && !started_) {
        return replace_waiting_interpreter();
      }
      if (message->kind == "done" && started_) {
        if (is_cell_ || !began_.anything_started_since()) {
          const auto code = static_cast<int>(to_number(message->fields[0]) & 0xFF);
          return finish(W_EXITCODE(code, 0), true);
        }
        // Its children may still be writing, so it ends the ordinary way.
        program_->control.close();
      }
      take(*message);
    }
    if (status) return handle_exit(*status);

    // Input waits for the start, in case the interpreter has to be replaced.
    if (started_ && feed_.flush(program_->input, channel_)) program_->input.close();
    if (Clock::now() >= interrupt_again_) remind_of_interrupt();
    if (Clock::now() >= flush_due_) ask_to_flush();
    if (Clock::now() >= deadline_) {
      deadline_ = kNever;
      kill_code();
      program_->child.signal(SIGKILL);
      if (const auto reaped = program_->child.status()) finish(*reaped, false);
    }
  }

  void take(const DriverMessage& message) {
    const Strings& fields = message.fields;
    if (message.kind == "started" && !started_) {
      started_ = true;
      if (early_signal_) signal(early_signal_);
      if (is_cell_) {
        program_->has_state = true;
        outcome_.began_without_state = sandbox_.lost_state.erase(run_.language.name) > 0;
        if (outcome_.ending == EndReason::stopped) interrupt_cell();
      }
    } else if (message.kind == "failed" && !started_) {
      program_->child.signal(SIGKILL);
      throw Failure("PreloadFailed", fields[0]);
    } else if (message.kind == "error" && fields.size() >= 3) {
      outcome_.raised_by_code = true;
      outcome_.error_name = fields[0].substr(0, protocol::kMaxErrorBytes);
      outcome_.error_message = fields[1].substr(0, protocol::kMaxErrorBytes);
      // The end of a traceback says the most.
      outcome_.traceback =
          fields[2].substr(fields[2].size() - std::min(fields[2].size(), protocol::kMaxErrorBytes));
    } else if (message.kind == "buffering") {
      flush_due_ = std::min(flush_due_, Clock::now() + kLongestBuffering);
    } else if (message.kind == "warning") {
      channel_.warn(fields[0].substr(0, protocol::kMaxPathBytes));
    } else if (message.kind == "display") {
      const std::string payload = protocol::encode(fields);
      if (displays_ < protocol::kMaxDisplays &&
          payload.size() <= protocol::kMaxDisplayBytes - display_bytes_) {
        ++displays_;
        display_bytes_ += payload.size();
        channel_.send(Type::display, payload);
      } else {
        channel_.warn("a display was dropped: a run returns at most 1000, and 32 MiB in all");
      }
    }
  }

  void handle_exit(int status) {
    const bool stopped = outcome_.ending == EndReason::stopped;
    // Code can garble `started`, so only silence proves that nothing ran.
    if (!was_heard_ && was_waiting_ && !stopped) return replace_waiting_interpreter();
    if (stopped || is_cell_) return finish(status, false);
    phase_ = Phase::lingering;
    flush_due_ = kNever;
    deadline_ = Clock::now() + kLinger;
  }

  void step_lingering(const Poller& poller) {
    moved_late_ += read_pipes(poller);
    // Time spent waiting for the reader does not count, or a child such as `tee` would be cut off.
    if (is_output_paused() && moved_late_ <= 4 * kPipeCapacity) deadline_ = Clock::now() + kLinger;
    if ((!program_->output && !program_->errors) || Clock::now() >= deadline_) {
      finish(program_->child.status().value_or(0), false);
    }
  }

  void ask_to_flush() {
    flush_due_ = kNever;
    program_->child.signal(SIGURG);
  }

  void interrupt_cell() {
    program_->child.signal(SIGINT);
    if (run_.language.driver != Driver::bash) interrupt_again_ = Clock::now() + kReminderInterval;
    kill_code();
  }

  void remind_of_interrupt() {
    // Node can miss one while it swaps its handlers, and runs no clean-up that a second would cut.
    if (run_.language.driver == Driver::node) return interrupt_cell();
    // Python notes one that comes just before a blocking call, or to another thread, but acts on it
    // only when that call returns. This signal ends the call and does nothing else.
    program_->child.signal(SIGURG);
    interrupt_again_ = Clock::now() + kReminderInterval;
  }

  // Kills what this run started. A cell's interpreter is spared.
  void kill_code() {
    if (!run_.in_session) return sandbox_.children.kill_all();
    sandbox_.children.kill_started_since(began_, program_->child.pid());
    if (!is_cell_) program_->child.kill_tree();
  }

  // With `reported`, the driver sent `done` and is still alive.
  void finish(int status, bool reported) {
    if (outcome_.ending == EndReason::stopped ||
        (!run_.in_session && began_.anything_started_since())) {
      kill_code();
    }
    output_.drain(program_->output, channel_);
    errors_.drain(program_->errors, channel_);
    output_.finish(channel_);
    errors_.finish(channel_);
    scratch_.reset();

    const bool alive = sandbox_.watchdog.check_disk() && reported;
    sandbox_.describe_exit(status, breaches_before_, outcome_, channel_);
    if (is_cell_ && !alive) {
      outcome_.ended_without_state = true;
      sandbox_.lost_state.insert(run_.language.name);
    }
    if (alive) {
      // Also for a script: its interpreter is slow to die, and can do that after the result is out.
      sandbox_.keep_interpreter(run_.language, std::move(program_));
    } else {
      release_program();
    }
    phase_ = Phase::returning_files;
  }

  protocol::Run run_;
  bool is_cell_;
  Phase phase_ = Phase::receiving_input;
  std::string script_;
  std::optional<ScratchFile> scratch_;
  Fd cell_input_;
  InputFeed feed_;

  std::unique_ptr<Program> program_;
  bool was_waiting_ = false;
  bool was_heard_ = false;
  int early_signal_ = 0;
  bool started_ = false;
  Moment began_;
  Clock::time_point deadline_ = kNever;
  Clock::time_point interrupt_again_ = kNever;
  Clock::time_point flush_due_ = kNever;
  // The output read since the run was stopped, or since its program exited.
  size_t moved_late_ = 0;

  CappedOutput output_;
  CappedOutput errors_;
  size_t displays_ = 0;
  size_t display_bytes_ = 0;
  Changes changes_;
  Watchdog::Tally breaches_before_;
  protocol::Outcome outcome_;
};

}  // namespace

JobPtr start_run(Sandbox& sandbox, const Channel& channel, protocol::Run run) {
  return std::make_unique<RunJob>(sandbox, channel, std::move(run));
}

}  // namespace sandhost::guest
