// Gets an interpreter ready before any request needs it.
#include "jobs/job.hpp"

namespace sandhost::guest {
namespace {

class WarmJob : public Job {
 public:
  WarmJob(Sandbox& sandbox, const Channel& channel, protocol::Language language)
      : Job(sandbox, channel),
        language_(std::move(language)),
        program_(sandbox.take_interpreter(language_)) {
    if (!program_) program_ = sandbox.start_interpreter(language_, {});
    program_->tell("preload", language_.preload);
  }

  void watch(Poller& poller) const override {
    program_->watch_control(poller);
    program_->watch_while_idle(poller);
  }

  void step(const Poller& poller) override {
    program_->step_while_idle(poller);
    program_->exchange();
    if (const auto message = program_->next_message()) {
      if (message->kind != "ready") throw Failure("PreloadFailed", message->fields[0]);
      // The host has its backend watch the files that the interpreter has loaded.
      channel_.send_data(Type::out, message->fields[0]);
      program_->forget_output();
      sandbox_.keep_interpreter(language_, std::move(program_));
      channel_.end();
    } else if (program_->child.status()) {
      throw Failure("IoError",
                    "the interpreter ended as it started: " + program_->idle_errors.text());
    }
  }

 private:
  protocol::Language language_;
  std::unique_ptr<Program> program_;
};

}  // namespace

JobPtr start_warm(Sandbox& sandbox, Channel& channel, protocol::Language language) {
  if (language.driver == protocol::Driver::python) {
    return std::make_unique<WarmJob>(sandbox, channel, std::move(language));
  }
  // The other drivers preload nothing, so their interpreters can finish starting in the background.
  if (language.driver != protocol::Driver::none) {
    auto program = sandbox.take_interpreter(language);
    if (!program) program = sandbox.start_interpreter(language, {});
    sandbox.keep_interpreter(language, std::move(program));
  }
  channel.end();
  return nullptr;
}

}  // namespace sandhost::guest
