#include "jobs/sandbox.hpp"

#include <fcntl.h>
#include <sys/wait.h>

#include <array>
#include <climits>
#include <csignal>

#include "processes/environment.hpp"

namespace sandhost::guest {
namespace {

std::string working_folder() {
  std::array<char, PATH_MAX> path{};
  if (!::getcwd(path.data(), path.size())) fail("the working folder");
  return path.data();
}

std::string parent_of(const std::string& path) {
  return path.substr(0, path.rfind('/'));
}

Strings measured_folders(const Options& options, const std::string& workspace) {
  Strings folders{options.workspace.empty() ? workspace : parent_of(workspace), temporary_folder()};
  folders.insert(folders.end(), options.other_folders.begin(), options.other_folders.end());
  return folders;
}

}  // namespace

Sandbox::Sandbox(Options given)
    : options(std::move(given)),
      workspace(working_folder()),
      children(options),
      watchdog(options, measured_folders(options, workspace.path())),
      environment(base_environment()) {
  if (options.adopt) adopted_ = std::make_unique<Program>(children, options.adopt);
}

// Null if it fails. The host's own attempt to warm the sandbox then says why.
std::unique_ptr<Program> Sandbox::start_template() {
  const Strings& given = options.template_arguments;
  Launch launch{.arguments = driver_command(protocol::Driver::python, options.locate(given[0])),
                .environment = environment,
                .folder = workspace.path()};
  launch.arguments.emplace_back("--snapshot");
  launch.arguments.insert(launch.arguments.end(), given.begin() + 1, given.end());
  std::unique_ptr<Program> program;
  try {
    program = std::make_unique<Program>(children, std::move(launch), protocol::Driver::python);
  } catch (const Failure&) {
    return nullptr;
  }
  for (Poller poller; program->control && !program->next_message(); program->exchange()) {
    poller.clear();
    program->watch_control(poller);
    program->watch_while_idle(poller);
    poller.wait();
    program->step_while_idle(poller);
  }
  program->forget_output();
  if (!program->control) children.kill_all();
  return program->control ? std::move(program) : nullptr;
}

void Sandbox::pause_to_be_copied() {
  Fd copier(options.pause_fd);
  check(::fcntl(*copier, F_SETFD, FD_CLOEXEC), "--pause");
  if (!options.template_arguments.empty()) adopted_ = start_template();
  write_all(*copier, "!", "--pause");
  if (read_some(copier).empty()) throw std::runtime_error("--pause: its socket closed");
  if (adopted_) adopted_->tell("reseed", {});
}

void Sandbox::watch(Poller& poller) const {
  children.watch(poller);
  watchdog.watch(poller);
  for (const auto& [name, program] : interpreters_) program->watch_while_idle(poller);
  for (const Fd& pipe : discarded_) poller.want_read(pipe);
}

void Sandbox::step(const Poller& poller) {
  children.step(poller);
  watchdog.step();
  for (const auto& [name, program] : interpreters_) program->step_while_idle(poller);
  for (Fd& pipe : discarded_) {
    if (poller.ready(pipe)) read_some(pipe);
  }
  std::erase_if(discarded_, [](const Fd& pipe) { return !pipe; });
}

std::unique_ptr<Program> Sandbox::start_interpreter(const protocol::Language& language,
                                                    const Strings& extra_environment) {
  Launch launch{
      .arguments = driver_command(language.driver, options.locate(language.command.at(0))),
      .environment = merged(environment, extra_environment),
      .folder = workspace.path()};
  return std::make_unique<Program>(children, std::move(launch), language.driver);
}

std::unique_ptr<Program> Sandbox::take_interpreter(const protocol::Language& language) {
  if (adopted_ && language.driver == protocol::Driver::python) return std::move(adopted_);
  auto held = interpreters_.extract(language.name);
  return held ? std::move(held.mapped()) : nullptr;
}

void Sandbox::keep_interpreter(const protocol::Language& language,
                               std::unique_ptr<Program> program) {
  interpreters_[language.name] = std::move(program);
}

void Sandbox::dismiss_interpreters() {
  if (!adopted_ && interpreters_.empty()) return;
  children.kill_all();
  adopted_.reset();
  interpreters_.clear();
}

void Sandbox::discard_rest(Fd pipe) {
  if (pipe) discarded_.push_back(std::move(pipe));
}

void Sandbox::describe_exit(int status, const Watchdog::Tally& before, protocol::Outcome& outcome,
                            Channel& channel) {
  outcome.signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
  outcome.exit_code = outcome.signal ? 128 + outcome.signal : WEXITSTATUS(status);
  const Watchdog::Tally after = watchdog.breaches();
  outcome.kernel_kills = after.by_kernel;
  const bool is_finished = outcome.ending == protocol::EndReason::finished;
  const bool was_killed = after.memory != before.memory;
  // No job may have been under way when a limit was passed.
  const Watchdog::Tally reported = std::exchange(reported_, after);
  if (before.memory > reported.memory) {
    channel.warn("the memory limit killed one of the session's processes before this began");
  }
  if (before.disk > reported.disk) {
    channel.warn("the disk limit killed the session's processes before this began");
  }
  if (is_finished && outcome.exit_code != 0 && was_killed) {
    outcome.ending = protocol::EndReason::out_of_memory;
    return;
  }
  if (was_killed) channel.warn("the memory limit has killed one of the code's processes");
  if (is_finished && after.disk != before.disk) {
    outcome.exit_code = std::max(outcome.exit_code, 1);
    outcome.raised_by_code = false;
    outcome.error_name = "DiskFull";
    outcome.error_message = "the code wrote more than its disk limit of " +
                            std::to_string(options.watch_disk) + " bytes";
  }
}

}  // namespace sandhost::guest
