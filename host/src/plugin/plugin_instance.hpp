// Wraps a plugin's C interface, for one backend, in C++ calls that block and throw. Code on the
// event loop reaches it only through AsyncPlugin.
#pragma once

#include <sandhost/plugin.h>

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>

#include "config/limits.hpp"
#include "plugin/enforcement.hpp"
#include "plugin/template_slot.hpp"
#include "runtime/log.hpp"
#include "runtime/loop.hpp"
#include "runtime/pollable_flag.hpp"

namespace sandhost::detail {

// Tells a plugin when the host will stop waiting for a call.
struct CallDeadline {
  Clock::time_point time;
  // The fd becomes readable if the host stops waiting sooner.
  int cancel_fd;
};

// A whole request, for SANDHOST_EXTENSION_REPLAY.
struct ReplayScript {
  std::string content;
  Duration timeout;
};

// What the host must know about a backend before it asks for a sandbox.
struct BackendTraits {
  // Returns whether an idle sandbox costs only a little of this machine's memory, and so whether
  // the host may keep more ready than the config asks for.
  bool has_cheap_sandboxes() const { return uses_host_cpus && memory_overhead == 0; }

  // The limit is zero unless the backend takes only whole requests.
  uint64_t max_script_bytes = 0;
  // The most memory that all of the sandboxes may have together, or zero for no limit.
  uint64_t memory_budget = 0;
  // The memory that each sandbox takes beyond its own limit.
  uint64_t memory_overhead = 0;
  bool forks = false;
  bool templates_persist = false;
  bool uses_host_cpus = false;
  bool hides_guest = false;
  Enforcement enforcement;
};

class PluginInstance;
class ShellCommands;

// Owns a plugin's sandbox, and keeps the plugin open until that is destroyed. Thread-safe. Every
// method blocks, and so does the destructor unless `destroy` has been called.
class SandboxHandle {
 public:
  SandboxHandle(std::shared_ptr<PluginInstance> plugin, sandhost_sandbox* sandbox)
      : plugin_(std::move(plugin)), sandbox_(sandbox) {}
  SandboxHandle(const SandboxHandle&) = delete;
  SandboxHandle& operator=(const SandboxHandle&) = delete;
  ~SandboxHandle() { destroy(); }

  // Returns how many processes the memory limit has killed, or zero if the plugin cannot say.
  uint32_t out_of_memory_kills();
  // Returns a new stream to the guest, from SANDHOST_EXTENSION_RESUME. Throws Error, with
  // ErrorCode::sandbox_lost if the sandbox has ended.
  Fd open_new_stream(CallDeadline deadline);
  // The next three methods are SANDHOST_EXTENSION_EXEC, and throw as that one does. Call the first
  // once, before the others, which may then run side by side.
  std::shared_ptr<const ShellCommands> plan_commands(CallDeadline deadline);
  std::string exec(const std::string& command, CallDeadline deadline);
  void upload(const std::string& path, const std::string& content, CallDeadline deadline);
  // Destroys the sandbox, whose stream must be closed. A failure is logged. Later calls do nothing.
  void destroy() noexcept;

 private:
  using ExecCall = std::function<sandhost_code(const sandhost_exec_extension&, sandhost_backend*,
                                               sandhost_call*)>;

  // Calls the plugin without holding the lock.
  void call_alongside(CallDeadline deadline, const ExecCall& body);
  void wait_for_commands(std::unique_lock<std::mutex>& lock, const PluginInstance& owner);

  std::mutex mutex_;
  // The plugin is null once the sandbox has been destroyed.
  std::shared_ptr<PluginInstance> plugin_;
  sandhost_sandbox* sandbox_;
  // The calls of call_alongside(), which `destroy` waits for, and the command that ends them.
  size_t running_calls_ = 0;
  std::condition_variable call_ended_;
  std::string hang_up_;
};

// A sandbox that a plugin has just made. Dropping it closes the stream and then destroys the
// sandbox, so it must be dropped off the loop.
struct StartedSandbox {
  std::shared_ptr<SandboxHandle> handle;
  Fd stream;
  // With SANDHOST_EXTENSION_EXEC there is no stream yet, and these commands will carry one.
  std::shared_ptr<const ShellCommands> commands;
  std::string isolation;
  bool can_inspect = false;
  bool can_resume = false;
  bool is_forked = false;
  // A forked sandbox has its template's stamp.
  StartStamp stamp;
};

// Opens the plugin on first use, and closes it on destruction. Thread-safe. Make it with
// make_shared. It owns or shares everything that it uses, so a thread that is stuck in the plugin
// may outlive the host. Methods block and throw Error unless their comments say otherwise.
class PluginInstance : public std::enable_shared_from_this<PluginInstance> {
 public:
  // Does not block. `backend` must be part of what `config` keeps alive.
  PluginInstance(std::shared_ptr<const Config> config, const BackendConfig& backend, Log log);
  PluginInstance(const PluginInstance&) = delete;
  PluginInstance& operator=(const PluginInstance&) = delete;
  ~PluginInstance();

  // Probes the backend again, even if it has been probed before.
  BackendReport probe(CallDeadline deadline);
  // Probes the backend only if that has not succeeded yet.
  BackendTraits traits(CallDeadline deadline);
  // Returns the extensions that the plugin has and this host knows. Call it after a probe.
  Strings extensions() const;

  // Makes a sandbox. It is forked from the template in `slot`, unless that is null.
  StartedSandbox start(const ResolvedLimits& limits, TemplateSlot* slot, CallDeadline deadline);
  // Ends the slot's template for good. Every slot that `start` was given needs this.
  static void close_template(TemplateSlot& slot);
  // Makes a sandbox whose guest runs `script` at once.
  StartedSandbox replay(const ResolvedLimits& limits, const ReplayScript& script,
                        CallDeadline deadline);
  // Removes what dead hosts have left, and appends each name to `removed` as it goes.
  void collect_garbage(bool dry_run, Strings& removed, CallDeadline deadline);

  // The next three methods are SANDHOST_EXTENSION_CHANGES. A revision of zero means unknown.
  // quick_revision never blocks, and is the only plugin call that is allowed on the loop.
  uint64_t quick_revision() const;
  uint64_t revision() const;
  void watch(const Strings& loaded_files, const StartStamp& stamp) const;

 private:
  friend class SandboxHandle;
  struct HostServices : sandhost_services {
    const PluginInstance* owner;
  };

  // These two methods require `mutex_`.
  void open(CallDeadline deadline);
  const BackendReport& ensure_probed(CallDeadline deadline);

  std::string check_limits(const ResolvedLimits& limits, CallDeadline deadline);
  std::optional<StartedSandbox> try_fork(TemplateSlot& slot, const sandhost_sandbox_spec& spec,
                                         uint64_t revision, CallDeadline deadline);
  ForkTemplate current_template(TemplateSlot& slot, const ForkTemplate& failed, uint64_t revision,
                                CallDeadline deadline);
  StartedSandbox create(const sandhost_sandbox_spec& spec, sandhost_template* source,
                        CallDeadline deadline);
  StartedSandbox adopt(const sandhost_started& made);
  template <class Table>
  const Table* extension(std::string_view name) const;
  sandhost_backend* opened_backend() const;
  CallDeadline teardown_deadline() const;

  const std::shared_ptr<const Config> config_;
  const BackendConfig& backend_;
  const Log log_;
  HostServices services_;
  // Teardown is never cancelled, because that would leave sandboxes behind.
  const PollableFlag never_cancelled_;

  std::mutex mutex_;
  sandhost_plugin table_{};
  std::optional<sandhost_backend*> opened_;
  std::optional<BackendReport> report_;
  BackendTraits traits_;
  std::atomic<const sandhost_changes_extension*> changes_ = nullptr;
  std::atomic<const sandhost_resume_extension*> resumes_ = nullptr;
  std::atomic<const sandhost_exec_extension*> execs_ = nullptr;
  std::atomic<const sandhost_fork_extension*> forks_ = nullptr;
};

}  // namespace sandhost::detail
