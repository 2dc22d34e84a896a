// Implements SandboxHandle, from plugin_instance.hpp.
#include <utility>

#include "link/shell_commands.hpp"
#include "plugin/plugin_call.hpp"
#include "plugin/plugin_instance.hpp"
#include "runtime/scope_exit.hpp"

namespace sandhost::detail {
namespace {

// A plugin has this long to end a command that has been cancelled.
constexpr Duration kCancelledCommandGrace = 200ms;

// Collects what `terms` says.
struct TermsCollector : sandhost_exec_terms {
  TermsCollector()
      : sandhost_exec_terms{
            .size = sizeof(sandhost_exec_terms),
            .folder =
                [](sandhost_exec_terms* self, sandhost_text path) {
                  static_cast<TermsCollector*>(self)->found.folder = plugin::view(path);
                },
            .guest_flag =
                [](sandhost_exec_terms* self, sandhost_text word) {
                  static_cast<TermsCollector*>(self)->found.guest_flags.emplace_back(
                      plugin::view(word));
                }} {}

  EngineTerms take() {
    // A longer time would overflow the clock's arithmetic.
    constexpr uint64_t kMonthMs = uint64_t{30} * 24 * 3600 * 1000;
    found.is_one_at_a_time = (quirks & SANDHOST_EXEC_ONE_AT_A_TIME) != 0;
    found.kills_background = (quirks & SANDHOST_EXEC_KILLS_BACKGROUND) != 0;
    if (max_command_bytes) found.max_command_bytes = max_command_bytes;
    if (max_output_bytes) found.max_output_bytes = max_output_bytes;
    if (max_command_ms) found.max_command_time = Duration(std::min(max_command_ms, kMonthMs));
    if (found.kills_background && !max_command_ms) {
      throw Error(ErrorCode::misconfigured,
                  "the plugin's exec terms need max_command_ms, because with "
                  "SANDHOST_EXEC_KILLS_BACKGROUND a sandbox lasts only as long as one command");
    }
    return std::move(found);
  }

  EngineTerms found;
};

// Collects a command's output.
struct OutputCollector : sandhost_exec_output {
  OutputCollector()
      : sandhost_exec_output{
            sizeof(sandhost_exec_output), [](sandhost_exec_output* self, sandhost_text piece) {
              std::string& all = static_cast<OutputCollector*>(self)->text;
              all += plugin::view(piece).substr(0, kMaxCommandOutputBytes - all.size());
            }} {}
  std::string text;
};

}  // namespace

uint32_t SandboxHandle::out_of_memory_kills() {
  const std::scoped_lock lock(mutex_);
  if (!plugin_) return 0;
  PluginCall call(plugin_->teardown_deadline());
  sandhost_sandbox_state state{.size = sizeof state};
  const sandhost_code code =
      plugin_->table_.inspect(plugin_->opened_backend(), sandbox_, &call, &state);
  return code == SANDHOST_OK ? state.out_of_memory_kills : 0;
}

Fd SandboxHandle::open_new_stream(CallDeadline deadline) {
  const std::scoped_lock lock(mutex_);
  const sandhost_resume_extension* resumes = plugin_ ? plugin_->resumes_.load() : nullptr;
  if (!resumes) throw Error(ErrorCode::sandbox_lost, "the sandbox has ended");
  PluginCall call(deadline);
  int32_t stream = -1;
  call.check(resumes->resume(plugin_->opened_backend(), sandbox_, &call, &stream));
  return Fd(stream);
}

std::shared_ptr<const ShellCommands> SandboxHandle::plan_commands(CallDeadline deadline) {
  const std::scoped_lock lock(mutex_);
  const sandhost_exec_extension* execs = plugin_->execs_;
  PluginCall call(deadline);
  TermsCollector terms;
  if (execs->terms) call.check(execs->terms(plugin_->opened_backend(), sandbox_, &call, &terms));
  auto commands = std::make_shared<const ShellCommands>(terms.take());
  hang_up_ = commands->hang_up();
  return commands;
}

void SandboxHandle::call_alongside(CallDeadline deadline, const ExecCall& body) {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<PluginInstance> owner = plugin_;
  if (!owner) throw Error(ErrorCode::sandbox_lost, "the sandbox has ended");
  ++running_calls_;
  lock.unlock();
  const ScopeExit leave([&] {
    lock.lock();
    --running_calls_;
    call_ended_.notify_all();
  });
  PluginCall call(deadline);
  call.check(body(*owner->execs_, owner->opened_backend(), &call));
}

std::string SandboxHandle::exec(const std::string& command, CallDeadline deadline) {
  OutputCollector output;
  call_alongside(deadline, [&](const auto& table, sandhost_backend* backend, sandhost_call* call) {
    return table.exec(backend, sandbox_, plugin::text(command), call, &output);
  });
  return std::move(output.text);
}

void SandboxHandle::upload(const std::string& path, const std::string& content,
                           CallDeadline deadline) {
  call_alongside(deadline, [&](const auto& table, sandhost_backend* backend, sandhost_call* call) {
    return table.upload(backend, sandbox_, plugin::text(path), plugin::text(content), call);
  });
}

// Many clients of hosted services cannot cancel a request. Making the guest exit ends the command
// that such a request is waiting for. The hang-up can be lost like any other command, so it is sent
// until it has worked.
void SandboxHandle::wait_for_commands(std::unique_lock<std::mutex>& lock,
                                      const PluginInstance& owner) {
  const auto have_ended = [this] { return running_calls_ == 0; };
  for (Duration pause = kCancelledCommandGrace; !call_ended_.wait_for(lock, pause, have_ended);
       pause *= 2) {
    lock.unlock();
    PluginCall call(owner.teardown_deadline());
    OutputCollector ignored;
    owner.execs_.load()->exec(owner.opened_backend(), sandbox_, plugin::text(hang_up_), &call,
                              &ignored);
    lock.lock();
  }
}

void SandboxHandle::destroy() noexcept {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<PluginInstance> owner = std::move(plugin_);
  if (!owner) return;
  try {
    wait_for_commands(lock, *owner);
    PluginCall call(owner->teardown_deadline());
    call.check(owner->table_.destroy(owner->opened_backend(), sandbox_, &call));
  } catch (const std::exception& error) {
    owner->log_(LogLevel::error, "backend {}: a sandbox may be left over: {}", owner->backend_.name,
                error.what());
  }
}

}  // namespace sandhost::detail
