// The `warm` job starts an interpreter before any request needs it.
#include <memory>
#include <optional>
#include <utility>

#include <sandhost/error_code.hpp>

#include "base/error.hpp"
#include "base/poller.hpp"
#include "jobs/held_script.hpp"
#include "jobs/job.hpp"
#include "jobs/run_launch.hpp"
#include "jobs/sandbox_state.hpp"
#include "jobs/start.hpp"
#include "processes/piped_process.hpp"
#include "protocol/protocol.hpp"
#include "stream/job_channel.hpp"

namespace sandhost::guest {
namespace {

// Has an interpreter preload its modules, and waits until it is ready.
class WarmJob : public GuestJob {
 public:
  WarmJob(SandboxState& sandbox, const JobChannel& channel, protocol::Language language)
      : GuestJob(sandbox, channel),
        language_(std::move(language)),
        interpreter_(sandbox.interpreters.take(language_)) {
    if (!interpreter_) interpreter_ = sandbox.start_interpreter(language_, {});
    interpreter_->driver.send("preload", language_.preload);
  }

  void watch(Poller& poller) const override {
    interpreter_->driver.watch(poller);
    interpreter_->watch_while_idle(poller);
  }

  void step(const Poller& poller) override {
    interpreter_->step_while_idle(poller);
    interpreter_->driver.exchange();
    if (const auto message = interpreter_->driver.next_message()) {
      if (message->kind != "ready") throw JobError(ErrorCode::preload_failed, message->fields[0]);
      // The job's output lists the files that the interpreter loaded, so that the backend can watch
      // them for changes.
      channel_.send_data(Type::out, message->fields[0]);
      interpreter_->discard_output();
      // The first look at a process in /proc is the slowest, so it is taken before the run.
      interpreter_->handle.sample_usage();
      sandbox_.interpreters.put(language_, std::move(interpreter_));
      sandbox_.folders.warm_up();
      sandbox_.watchdog.storage().warm_up();
      channel_.end();
    } else if (interpreter_->handle.status()) {
      throw JobError(ErrorCode::io_error,
                     "the interpreter ended as it started: " + interpreter_->idle_errors.text());
    }
  }

 private:
  protocol::Language language_;
  std::unique_ptr<PipedProcess> interpreter_;
};

// Starts a script's command, and waits until it is held. If that fails, scripts start cold.
class HoldJob : public GuestJob {
 public:
  HoldJob(SandboxState& sandbox, const JobChannel& channel, const protocol::Language& language)
      : GuestJob(sandbox, channel) {
    if (!sandbox.interpreters.empty()) {
      sandbox.processes.kill_all();
      sandbox.interpreters.clear();
    }
    sandbox.held_script.emplace(
        sandbox.processes, script_launch(language.command, {}, {.file = language.file}, sandbox),
        language);
  }

  void watch(Poller& poller) const override {
    if (sandbox_.held_script) {
      sandbox_.held_script->watch(poller);
    } else {
      poller.wake_now();
    }
  }

  void step(const Poller& poller) override {
    std::optional<HeldScript>& held = sandbox_.held_script;
    if (held && !held->step(poller)) held.reset();
    if (!held || held->is_ready()) channel_.end();
  }
};

}  // namespace

JobPtr start_warm(SandboxState& sandbox, JobChannel& channel, protocol::Language language) {
  sandbox.held_script.reset();
  if (language.driver == protocol::Driver::python) {
    return std::make_unique<WarmJob>(sandbox, channel, std::move(language));
  }
  sandbox.folders.warm_up();
  if (HeldScript::is_possible(language, sandbox.environment))
    return std::make_unique<HoldJob>(sandbox, channel, language);
  // Any other interpreter can serve only cells. It preloads nothing, so it can finish starting in
  // the background.
  if (language.driver != protocol::Driver::none) {
    auto interpreter = sandbox.interpreters.take(language);
    if (!interpreter) interpreter = sandbox.start_interpreter(language, {});
    sandbox.interpreters.put(language, std::move(interpreter));
  }
  channel.end();
  return nullptr;
}

}  // namespace sandhost::guest
