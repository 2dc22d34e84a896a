// Makes one backend's sandboxes: starts each through the plugin, waits for its guest, applies the
// policy, and warms its interpreter.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "sandbox/fork_source.hpp"
#include "sandbox/running_sandbox.hpp"
#include "sandbox/sandbox_kind.hpp"

namespace sandhost::detail {

// Says whether a request is waiting for a sandbox that is being made.
enum class Urgency : uint8_t { ahead, awaited };

// The factory knows nothing of pools or retries. Use it only on the loop. Every method that takes a
// scope throws Error if the scope is cancelled, if the backend fails, or if start_timeout passes.
// It throws std::system_error if the host itself lacks an fd or a thread. No method returns a null
// sandbox.
class SandboxFactory {
 public:
  explicit SandboxFactory(std::shared_ptr<AsyncPlugin> plugin);

  // Probes the backend and starts its proxy, unless that has been done.
  Task<> prepare(CancelScope& scope);
  // This method and the `create` methods require that `prepare` has succeeded.
  const BackendTraits& traits() const { return *traits_; }

  // Makes a sandbox in which nothing has run. `language` is what it is likely to run first.
  Task<SandboxPtr> create(const ResolvedLimits& limits, const Dictionary& env,
                          const std::string& language, CancelScope& scope);
  // Makes a sandbox in which an interpreter is already waiting. `source` is from source_for(kind).
  Task<SandboxPtr> create_warm(SandboxKind kind, std::shared_ptr<ForkSource> source,
                               Urgency urgency, CancelScope& scope);
  // Makes a sandbox for a session, whose interpreter has IPython ready. See `has_cell_template`.
  Task<SandboxPtr> create_for_cells(const ResolvedLimits& limits, CancelScope& scope);
  // Makes a sandbox that runs `script` as soon as it starts. The code may therefore have run even
  // if this fails, and the Error's status is then `lost`.
  Task<SandboxPtr> create_scripted(const ResolvedLimits& limits, ReplayScript script,
                                   CancelScope& scope);

  // Returns whether `language` is the warm language and its interpreter can be a fork template.
  bool is_template_language(const std::string& language) const;
  // Returns whether a template for cells is worth making. That is known only once a warm sandbox
  // has been forked, and has found IPython.
  bool has_cell_template() const { return has_ipython_ && !traits().templates_persist; }
  // Returns whether the plugin can fork a sandbox with this kind's language and limits.
  bool can_fork(const SandboxKind& kind) const;
  // Returns whether the backend's usual template would not do for `kind`. That is so if it has
  // imports, or if preloaded modules would have sized themselves by other limits.
  bool needs_own_template(const SandboxKind& kind) const;
  bool can_have_own_template(const SandboxKind& kind) const;
  // Returns the template for sandboxes of `kind`: the usual one, a new one, or null for none. It
  // does not need `prepare`.
  std::shared_ptr<ForkSource> source_for(const SandboxKind& kind) const;

  // Returns the newest revision that the plugin has reported. See SANDHOST_EXTENSION_CHANGES.
  uint64_t revision() const { return revision_; }
  // Asks the plugin for its revision. This leaves the loop only if the plugin cannot tell quickly.
  Task<> refresh_revision(CancelScope& scope);
  // The factory calls this when the revision rises, which makes older sandboxes stale.
  Callback on_new_revision;

  // Corrects the plugin's claims in `report` by what the newest guest found from inside.
  void amend_report(BackendReport& report) const;
  AsyncPlugin& plugin() const { return *plugin_; }

 private:
  class ProxySlot;

  std::shared_ptr<ForkSource> new_source(const ResolvedLimits& limits, const Strings& more_modules,
                                         bool is_required) const;
  Task<> start_proxy(CancelScope& scope, Clock::time_point deadline);
  Task<SandboxPtr> start(const ResolvedLimits& limits, const Dictionary& env, ForkSource* source,
                         CancelScope& scope, Clock::time_point deadline);
  Task<SandboxPtr> start_and_warm(const SandboxKind& kind, ForkSource* source, Urgency urgency,
                                  CancelScope& scope, Clock::time_point deadline);
  SandboxPtr adopt(StartedSandbox started, const ResolvedLimits& limits, Dictionary env,
                   GuestLink::Direction direction, const CancelScope& scope);
  Task<> confine(RunningSandbox& sandbox, CancelScope& scope, Clock::time_point deadline);
  Task<> warm_up(RunningSandbox& sandbox, const protocol::Language& language, ForkSource* source,
                 CancelScope& scope, Clock::time_point deadline);
  Task<> wait_for_guest(RunningSandbox& sandbox, const Channel* job, CancelScope& scope,
                        Clock::time_point deadline);
  Task<SandboxPtr> finish_start(SandboxPtr sandbox, CancelScope& scope, Clock::time_point deadline);
  Task<> watch_loaded_files(std::string files, StartStamp stamp, CancelScope& scope,
                            Clock::time_point deadline);
  void note_revision(uint64_t revision);

  const std::shared_ptr<AsyncPlugin> plugin_;
  Runtime& runtime_;
  const BackendConfig& backend_;
  const protocol::Language& warm_language_;
  const ResolvedLimits usual_limits_;
  // Cells have a template of their own, which holds IPython, because scripts must neither see that
  // nor pay for it.
  const std::shared_ptr<ForkSource> script_source_;
  const std::shared_ptr<ForkSource> cell_source_;
  std::optional<BackendTraits> traits_;
  Dictionary found_limits_;

  std::shared_ptr<Proxy> proxy_;
  const BlockingLane proxy_lane_{1};
  const std::shared_ptr<ProxySlot> proxy_slot_;

  uint64_t revision_ = 0;
  // The last list of loaded files that the plugin was told to watch, and its revision.
  std::string watched_files_;
  uint64_t watched_revision_ = 0;
  bool has_ipython_ = false;
};

}  // namespace sandhost::detail
