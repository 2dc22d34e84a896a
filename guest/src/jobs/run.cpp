// The `run` job runs code, either as a script or as a cell in a session's interpreter.
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include <sandhost/error_code.hpp>

#include "base/clock.hpp"
#include "base/error.hpp"
#include "base/poller.hpp"
#include "files/change_collector.hpp"
#include "files/run_files.hpp"
#include "jobs/build.hpp"
#include "jobs/cpu_monitor.hpp"
#include "jobs/job.hpp"
#include "jobs/job_tags.hpp"
#include "jobs/run_launch.hpp"
#include "jobs/run_output.hpp"
#include "jobs/sandbox_state.hpp"
#include "jobs/start.hpp"
#include "limits/watchdog.hpp"
#include "posix/fd.hpp"
#include "posix/strings.hpp"
#include "processes/driver_connection.hpp"
#include "processes/environment.hpp"
#include "processes/piped_process.hpp"
#include "procfs/process_timestamp.hpp"
#include "protocol/protocol.hpp"
#include "stream/input_forwarder.hpp"
#include "stream/job_channel.hpp"
#include "tree/paths.hpp"

namespace sandhost::guest {
namespace {

using namespace std::chrono_literals;
using protocol::Driver;
using protocol::EndReason;

// An interrupted cell has this long to finish before its interpreter is killed.
constexpr auto kInterruptGrace = 2s;
constexpr auto kReminderInterval = 200ms;
// A stopped Python script is sent kFlushSignal, and then has kFlushGrace to write out a partial
// line.
constexpr auto kFlushGrace = 50ms;
constexpr int kFlushSignal = SIGPWR;
// When output has no limit, Python may buffer a burst of it for this long.
constexpr auto kLongestBuffering = 50ms;
// When output has no limit, a stopped run may write this much more. The host grants one more window
// even if its reader has stalled, and the rest of that window is needed to return the run's files.
constexpr size_t kOutputAfterStop = protocol::kWindowBytes / 4;

// Drives the process that runs the code, from its start until it ends or is stopped.
class RunJob : public GuestJob {
 public:
  RunJob(SandboxState& sandbox, const JobChannel& channel, protocol::Run run)
      : GuestJob(sandbox, channel),
        run_(std::move(run)),
        is_cell_(is_cell(run_)),
        output_(channel_, run_.output_limit),
        cpu_(channel_, run_.cpu, sandbox.options.slowdown()),
        changes_(sandbox.folders, {.is_last = !run_.in_session,
                                   .is_mirrored = sandbox.has_folder(),
                                   .omits_files = run_.omits_files}),
        breaches_before_(sandbox.watchdog.breaches()) {
    if (!run_.has_input) forwarder_.end();
    if (run_.has_tools) add_tool_variables(run_, sandbox);
    if (is_cell_ && run_.has_input) {
      open_cell_input();
    } else {
      begin();
    }
  }

  RunJob(const RunJob&) = delete;
  RunJob& operator=(const RunJob&) = delete;
  ~RunJob() override { sandbox_.interpreters.end_cell(process_); }

  void watch(Poller& poller) const override {
    if ((phase_ == RunPhase::scanning && !sandbox_.holds_runs) ||
        (phase_ == RunPhase::returning_files && channel_.has_room()))
      poller.wake_now();
    if (phase_ != RunPhase::running && phase_ != RunPhase::lingering) return;
    poller.wake_at(std::min({deadline_, interrupt_again_, flush_due_}));
    if (started_) forwarder_.watch(poller, process_->input);
    if (phase_ == RunPhase::running) cpu_.watch(poller);
    if (channel_.congested()) return;
    process_->driver.watch(poller);
    if (is_output_paused()) return;
    poller.want_read(process_->output);
    poller.want_read(process_->errors);
  }

  void step(const Poller& poller) override {
    if (phase_ == RunPhase::scanning) return scan();
    if (phase_ == RunPhase::running) step_running(poller);
    if (phase_ == RunPhase::lingering) step_lingering(poller);
    if (phase_ == RunPhase::returning_files && changes_.send_some(channel_)) channel_.end(outcome_);
  }

  void input(std::string_view bytes) override {
    if (phase_ != RunPhase::receiving_input) return forwarder_.add(bytes);
    write_all(cell_input_.get(), bytes, "standard input");
    channel_.acknowledge(bytes.size());
  }

  void input_end() override {
    forwarder_.end();
    if (phase_ == RunPhase::receiving_input) begin();
  }

  void stop() override {
    if (phase_ < RunPhase::running) GuestJob::stop();
    if (phase_ == RunPhase::lingering && is_output_paused()) {
      outcome_.ending = EndReason::stopped;
      return finish(process_->handle.status().value_or(0), false);
    }
    if (phase_ != RunPhase::running || outcome_.ending == EndReason::stopped) return;
    outcome_.ending = EndReason::stopped;
    cpu_.record(process_->handle, outcome_);
    if (is_cell_) {
      deadline_ = Clock::now() + kInterruptGrace;
      if (started_) interrupt_cell();
    } else if (started_ && uses_driver(run_) && process_->driver.is_open()) {
      deadline_ = Clock::now() + kFlushGrace;
      process_->handle.signal(kFlushSignal);
    } else {
      deadline_ = {};
    }
  }

  void signal(int number) override {
    if (phase_ == RunPhase::running && started_) process_->handle.signal_group(number);
    if (!started_) early_signal_ = number;
  }

 private:
  // A run goes through these phases in order, and may skip any but `running`.
  enum class RunPhase : uint8_t {
    receiving_input,  // A cell's standard input is being written to its file.
    scanning,         // The state of the files is being recorded.
    running,
    lingering,  // The script has exited, and its children may still be writing to its pipes.
    returning_files,
  };

  // Output that has no limit is never dropped, so the guest stops reading and the writer waits.
  bool is_output_paused() const {
    const bool stopped = outcome_.ending == EndReason::stopped;
    return run_.output_limit == 0 &&
           (!channel_.has_room() || (stopped && late_bytes_ >= kOutputAfterStop));
  }

  // An interpreter outlives its cells, so a cell's standard input is a file that the driver opens.
  void open_cell_input() {
    CreatedFile file = create_input_file(temporary_folder());
    cell_input_ = std::move(file.fd);
    scratch_.emplace(file.path);
  }

  void begin() {
    phase_ = RunPhase::scanning;
    // In a caller's folder, the script has another name than a held one.
    std::optional<HeldScript>& held = sandbox_.held_script;
    if (held && (sandbox_.has_folder() || !held->can_serve(run_))) held.reset();
    if (!is_cell_) write_script();
    scan();
  }

  void scan() {
    if (sandbox_.holds_runs || !changes_.take_snapshot(channel_)) return;
    phase_ = RunPhase::running;
    sandbox_.watchdog.start_watching();
    InterpreterCache& cache = sandbox_.interpreters;
    if (sandbox_.held_script) {
      process_ = sandbox_.held_script->release();
      sandbox_.held_script.reset();
    } else if (uses_driver(run_)) {
      process_ = is_cell_ ? cache.take(run_.language) : cache.take_unused(run_.language);
    }
    if (is_cell_) cache.begin_cell(run_.language.name, process_);
    was_cached_ = process_ != nullptr;
    if (!was_cached_ && !run_.in_session && !sandbox_.interpreters.empty()) {
      // The sandbox was warmed for other code, whose interpreter must not count against the limits.
      sandbox_.processes.kill_all();
      sandbox_.interpreters.clear();
    }
    start_code();
  }

  // The script is in the workspace, where code expects to find its own file.
  void write_script() {
    // A language with no driver may need its file to have the configured name.
    const bool is_hidden = sandbox_.has_folder() && run_.language.driver != Driver::none;
    if (is_hidden) hide_script_from_git();
    const std::string name = std::string(is_hidden ? tree::kScriptPrefix : "") + run_.language.file;
    const std::string prefix = sandbox_.workspace.path() + "/";
    if (!run_.language.build.empty()) build_.emplace();
    // A compiler may insist on the name, so where that is taken the script goes with the products.
    const bool is_displaced =
        build_ && !run_.language.takes_any_name && ::access((prefix + name).c_str(), F_OK) == 0;
    const CreatedFile file =
        create_script_file(is_displaced ? build_->folder() : sandbox_.workspace.path(), name);
    script_ = file.path.substr(is_displaced ? 0 : prefix.size());
    changes_.ignore_removal_of(script_);
    if (run_.in_session) scratch_.emplace(file.path);
    write_all(file.fd.get(), run_.code, "cannot write the script");
  }

  // In the caller's own folder, `git add -A` must not commit the script.
  void hide_script_from_git() {
    git_excludes_.emplace(create_git_excludes(temporary_folder()).path);
    const auto sets_config = [](const std::string& entry) {
      return entry.starts_with("GIT_CONFIG_COUNT=");
    };
    if (std::ranges::any_of(merge_environment(sandbox_.environment, run_.environment), sets_config))
      return;
    run_.environment.insert(run_.environment.end(),
                            {"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=core.excludesFile",
                             "GIT_CONFIG_VALUE_0=" + git_excludes_->path()});
  }

  void start_code() {
    tag_with_job(sandbox_, channel_, process_ ? process_->handle.pid() : 0);
    if (!process_ && !uses_driver(run_)) {
      began_ = ProcessTimestamp::now();
      return build_ ? start_plain(run_.language.build, CpuMonitor::Work::building)
                    : start_program();
    }
    if (!process_) {
      process_ = sandbox_.start_interpreter(run_.language, is_cell_ ? Strings() : run_.environment);
      if (!run_.language.preload.empty()) process_->driver.send("find", run_.language.preload);
    }
    output_.take_idle_output(*process_);
    const std::string& file = is_cell_ && scratch_ ? scratch_->path() : script_;
    began_ = ProcessTimestamp::now();
    // What an interpreter used while it waited is not this run's. A script's has run nothing
    // before, so its peak in memory can stand.
    if (was_cached_)
      process_->handle.restart_usage(is_cell_ ? UsageMeter::Figures::all
                                              : UsageMeter::Figures::cpu);
    is_preparing_ = is_cell_ ? !process_->has_state : !was_cached_;
    cpu_.start(is_preparing_ ? CpuMonitor::Work::preparing : CpuMonitor::Work::code);
    if (uses_driver(run_)) {
      if (run_.has_tools && run_.language.driver == Driver::python)
        process_->driver.send("tools", {sandbox_.tool_folder});
      send_code(process_->driver, run_, file, is_cell_ || was_cached_);
    } else {
      send_go(process_->driver, run_);
    }
    // An interpreter that died while it waited has been reaped, so no SIGCHLD will announce it.
    if (process_->handle.status() || !process_->driver.is_open()) replace_cached_interpreter();
  }

  void start_plain(const Strings& command, CpuMonitor::Work work) {
    const ScriptPaths paths{script_, build_ ? build_->folder() : std::string()};
    LaunchSpec launch = script_launch(command, run_, paths, sandbox_);
    const Driver driver = add_script_driver(run_, launch);
    process_ = std::make_unique<PipedProcess>(sandbox_.processes, std::move(launch), driver,
                                              run_.language.driver_source);
    cpu_.start(work);
  }

  void start_program() {
    start_plain(run_.language.command, CpuMonitor::Work::code);
    started_ = true;
    if (early_signal_) signal(early_signal_);
  }

  // Starts the code in a new interpreter. Doing so is safe only if the old one died or declined
  // before it took the code.
  void replace_cached_interpreter() {
    if (process_->has_state) sandbox_.interpreters.mark_state_lost(run_.language);
    process_->handle.signal(SIGKILL);
    if (!run_.in_session) sandbox_.processes.kill_all();
    release_process();
    was_cached_ = false;
    start_code();
  }

  void release_process() {
    sandbox_.drain_in_background(std::move(process_->output));
    sandbox_.drain_in_background(std::move(process_->errors));
    process_.reset();
  }

  bool exchange() {
    const bool has_read = process_->driver.exchange();
    was_heard_ |= has_read;
    return has_read;
  }

  void step_running(const Poller& poller) {
    const size_t moved = is_building() ? read_compiler() : output_.read(*process_, poller);
    if (outcome_.ending == EndReason::stopped) late_bytes_ += moved;
    const std::optional<int> status = process_->handle.status();
    if (status) {
      // The driver's last messages are read first. The bound stops a child that keeps writing.
      for (int reads = 0; reads < 1024 && exchange();) ++reads;
    } else if (process_->driver.is_ready(poller)) {
      exchange();
    }
    while (const auto message = process_->driver.next_message()) {
      if (message->kind == "declined" && was_cached_ && !started_) {
        return replace_cached_interpreter();
      }
      if (message->kind == "done" && started_) {
        if (is_cell_ || !began_.anything_started_since()) {
          const auto code = static_cast<int>(to_number(message->fields[0]) & 0xFF);
          return finish(W_EXITCODE(code, 0), true);
        }
        // The script's children may still be writing, so the interpreter is told to exit and the
        // run lingers as any script does.
        process_->driver.close();
      }
      handle_message(*message);
    }
    if (status) return handle_exit(*status);

    // Input is held until the code starts, because the interpreter may still have to be replaced.
    if (started_ && forwarder_.flush(process_->input, channel_)) process_->input.reset();
    if (cpu_.step(process_->handle)) stop();
    if (Clock::now() >= interrupt_again_) remind_of_interrupt();
    if (Clock::now() >= flush_due_) ask_to_flush();
    if (Clock::now() >= deadline_) {
      deadline_ = kNever;
      kill_code();
      process_->handle.signal(SIGKILL);
      if (const auto reaped = process_->handle.status()) finish(*reaped, false);
    }
  }

  void handle_message(const DriverMessage& message) {
    const Strings& fields = message.fields;
    if (message.kind == "started" && !started_) {
      started_ = true;
      if (early_signal_) signal(early_signal_);
      if (std::exchange(is_preparing_, false)) {
        process_->handle.restart_usage();
        cpu_.start(CpuMonitor::Work::code);
      }
      if (is_cell_) {
        process_->has_state = true;
        outcome_.began_without_state = sandbox_.interpreters.take_state_lost(run_.language);
        if (outcome_.ending == EndReason::stopped) interrupt_cell();
      }
    } else if (message.kind == "failed" && !started_) {
      process_->handle.signal(SIGKILL);
      throw JobError(ErrorCode::preload_failed, fields[0]);
    } else if (message.kind == "buffering") {
      flush_due_ = std::min(flush_due_, Clock::now() + kLongestBuffering);
    } else {
      output_.handle_message(message, outcome_);
    }
  }

  void handle_exit(int status) {
    const bool stopped = outcome_.ending == EndReason::stopped;
    // Code can garble the `started` message, so only complete silence proves that nothing ran.
    if (!was_heard_ && was_cached_ && !stopped) return replace_cached_interpreter();
    if (stopped || is_cell_) return finish(status, false);
    if (is_building()) return end_build(status);
    phase_ = RunPhase::lingering;
    flush_due_ = kNever;
    deadline_ = Clock::now() + kLinger;
  }

  bool is_building() const { return build_ && !started_; }

  size_t read_compiler() {
    return build_ && !channel_.congested() && !is_output_paused()
               ? output_.read_compiler(*process_, *build_)
               : 0;
  }

  void end_build(int status) {
    if (!build_) return;
    for (size_t total = 0, count = 1; count > 0 && total < 2 * kPipeCapacity; total += count) {
      count = output_.read_compiler(*process_, *build_);
    }
    if (status == 0) {
      release_process();
      return start_program();
    }
    build_->describe_failure(outcome_);
    finish(status, false);
  }

  void step_lingering(const Poller& poller) {
    late_bytes_ += output_.read(*process_, poller);
    // Time spent waiting for the host's reader does not count, or else a child such as `tee` would
    // be cut off.
    if (is_output_paused() && late_bytes_ <= 4 * kPipeCapacity) deadline_ = Clock::now() + kLinger;
    if ((!process_->output && !process_->errors) || Clock::now() >= deadline_) {
      finish(process_->handle.status().value_or(0), false);
    }
  }

  void ask_to_flush() {
    flush_due_ = kNever;
    process_->handle.signal(SIGURG);
  }

  void interrupt_cell() {
    process_->handle.signal(SIGINT);
    interrupt_again_ = Clock::now() + kReminderInterval;
    kill_code();
  }

  void remind_of_interrupt() {
    // Node can miss a SIGINT while it swaps its handlers. It runs no clean-up that a second SIGINT
    // could cut short, so the signal is simply repeated. R ignores it while a program runs.
    if (run_.language.driver == Driver::node || run_.language.driver == Driver::r)
      return interrupt_cell();
    // If SIGINT arrives just before a blocking call, or on another thread, Python acts on it only
    // when that call returns. SIGURG makes the call return and has no other effect. In Bash it ends
    // a cell that has trapped SIGINT.
    process_->handle.signal(SIGURG);
    interrupt_again_ = Clock::now() + kReminderInterval;
  }

  // Kills the processes that this run started, but not a cell's interpreter.
  void kill_code() {
    if (!run_.in_session) return sandbox_.processes.kill_all();
    sandbox_.processes.kill_started_since(began_, process_->handle.pid());
    if (!is_cell_) process_->handle.kill_tree();
  }

  // Completes the outcome and moves on to returning files. `is_driver_alive` means that the driver
  // sent `done`, and so `status` is not from a real exit.
  void finish(int status, bool is_driver_alive) {
    cpu_.record(process_->handle, outcome_);
    if (outcome_.ending == EndReason::stopped ||
        ((!run_.in_session || run_.as_script) && began_.anything_started_since())) {
      kill_code();
    }
    output_.finish(*process_);
    scratch_.reset();
    build_.reset();

    sandbox_.watchdog.storage().check_now();
    sandbox_.describe_exit(status, breaches_before_, outcome_, channel_);
    if (is_cell_ && !is_driver_alive) {
      outcome_.ended_without_state = true;
      sandbox_.interpreters.mark_state_lost(run_.language);
    }
    if (is_driver_alive && !run_.as_script) {
      process_->has_unsaved_state = true;
      // A script's interpreter is kept too, because it is slow to exit and the result need not wait
      // for that.
      sandbox_.interpreters.put(run_.language, std::move(process_));
    } else {
      release_process();
    }
    phase_ = RunPhase::returning_files;
  }

  protocol::Run run_;
  bool is_cell_;
  RunPhase phase_ = RunPhase::receiving_input;
  // The name of the script's file. It is empty for a cell.
  std::string script_;
  // A cell's standard input, or the script of a session's run.
  std::optional<ScratchFile> scratch_;
  std::optional<ScratchFile> git_excludes_;
  std::optional<Build> build_;
  Fd cell_input_;
  InputForwarder forwarder_;

  std::unique_ptr<PipedProcess> process_;
  // Whether the process was waiting already, and so can be replaced if it never takes the code.
  bool was_cached_ = false;
  // Whether the driver has sent any bytes during this run.
  bool was_heard_ = false;
  // A signal that the host sent before the code started, or zero.
  int early_signal_ = 0;
  bool started_ = false;
  // Whether the interpreter may still be starting, which is not the code's time.
  bool is_preparing_ = false;
  ProcessTimestamp began_;
  // When a stopped run is killed, or when lingering ends.
  Clock::time_point deadline_ = kNever;
  Clock::time_point interrupt_again_ = kNever;
  Clock::time_point flush_due_ = kNever;
  // The bytes of output read since the run was stopped, or since its process exited.
  size_t late_bytes_ = 0;

  RunOutput output_;
  CpuMonitor cpu_;
  ChangeCollector changes_;
  BreachCounts breaches_before_;
  protocol::Outcome outcome_;
};

}  // namespace

JobPtr start_run(SandboxState& sandbox, const JobChannel& channel, protocol::Run run) {
  return std::make_unique<RunJob>(sandbox, channel, std::move(run));
}

}  // namespace sandhost::guest
