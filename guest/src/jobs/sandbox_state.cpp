#include "jobs/sandbox_state.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <string_view>
#include <utility>

#include <sandhost/error_code.hpp>

#include "base/io.hpp"
#include "posix/error.hpp"
#include "posix/process.hpp"
#include "processes/drivers.hpp"
#include "processes/environment.hpp"
#include "tree/paths.hpp"

namespace sandhost::guest {
namespace {

std::string working_folder() {
  std::array<char, PATH_MAX> path{};
  if (!::getcwd(path.data(), path.size())) fail("the working folder");
  return path.data();
}

// With --workspace, the whole volume that holds the workspace is measured.
Strings measured_folders(const GuestOptions& options, const std::string& workspace) {
  Strings folders{options.workspace.empty() ? workspace : tree::parent_path(workspace),
                  temporary_folder()};
  folders.insert(folders.end(), options.writable_mounts.begin(), options.writable_mounts.end());
  return folders;
}

Strings other_writable_folders(const GuestOptions& options) {
  Strings folders{temporary_folder(), get_env("HOME")};
  folders.insert(folders.end(), options.writable_mounts.begin(), options.writable_mounts.end());
  return folders;
}

}  // namespace

SandboxState::SandboxState(GuestOptions given)
    : options(std::move(given)),
      workspace(working_folder()),
      folders(workspace, other_writable_folders(options), options),
      processes(options),
      watchdog(options, measured_folders(options, workspace.path())),
      environment(base_environment()) {
  if (options.adopt) {
    interpreters.put_from_template(std::make_unique<PipedProcess>(processes, options.adopt));
  }
}

void SandboxState::watch(Poller& poller) const {
  processes.watch(poller);
  watchdog.watch(poller);
  folders.watch(poller);
  interpreters.watch(poller);
  for (const Fd& pipe : draining_) poller.want_read(pipe);
}

void SandboxState::step(const Poller& poller) {
  processes.step(poller);
  watchdog.step();
  folders.step(poller);
  interpreters.step(poller);
  for (Fd& pipe : draining_) {
    if (poller.ready(pipe)) read_some(pipe);
  }
  std::erase_if(draining_, [](const Fd& pipe) { return !pipe; });
}

std::unique_ptr<PipedProcess> SandboxState::start_interpreter(const protocol::Language& language,
                                                              const Strings& extra_environment) {
  LaunchSpec launch{
      .arguments = driver_command(language.driver, options.resolve_program(language.command.at(0))),
      .environment = merge_environment(environment, extra_environment),
      .folder = workspace.path()};
  return std::make_unique<PipedProcess>(processes, std::move(launch), language.driver,
                                        language.driver_source);
}

void SandboxState::drain_in_background(Fd pipe) {
  if (pipe) draining_.push_back(std::move(pipe));
}

void SandboxState::describe_exit(int status, const BreachCounts& before, protocol::Outcome& outcome,
                                 JobChannel& channel) {
  outcome.signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
  outcome.exit_code = outcome.signal ? 128 + outcome.signal : WEXITSTATUS(status);
  const BreachCounts after = watchdog.breaches();
  outcome.kernel_kills = after.by_kernel;
  const bool is_finished = outcome.ending == protocol::EndReason::finished;
  const bool was_killed = after.memory != before.memory;
  StorageGuard& storage = watchdog.storage();
  const auto warn_of = [&](const std::string& problem) {
    if (!problem.empty()) channel.warn(problem);
  };
  // A limit can be breached between jobs, and the next job to end must report that.
  const BreachCounts reported = std::exchange(reported_, after);
  if (before.memory > reported.memory) {
    channel.warn("the memory limit killed one of the session's processes before this began");
  }
  if (before.disk > reported.disk) {
    channel.warn("a process was stopped from writing before this began: " +
                 storage.explain_breach());
  }
  if (is_finished && outcome.exit_code != 0 && was_killed) {
    outcome.ending = protocol::EndReason::out_of_memory;
    return warn_of(storage.explain_memory_in_files());
  }
  if (was_killed) channel.warn("the memory limit has killed one of the code's processes");
  if (is_finished && after.disk != before.disk) {
    outcome.exit_code = std::max(outcome.exit_code, 1);
    constexpr std::string_view kDiskFull = error_info(ErrorCode::disk_full).name;
    outcome.raised_by_code = false;
    outcome.error_name = kDiskFull;
    outcome.error_message = storage.explain_breach();
    // Callers show a traceback in place of the message, and this one ends in a misleading error.
    if (!outcome.traceback.empty()) warn_of(outcome.error_message);
  } else if (outcome.exit_code != 0) {
    // The kernel's own ENOSPC does not say which limit was reached.
    warn_of(storage.explain_if_full());
  }
}

}  // namespace sandhost::guest
