#include "sandbox/sandbox_factory.hpp"

#include <exception>
#include <sstream>
#include <utility>

#include "base/error_text.hpp"
#include "runtime/scope_exit.hpp"

namespace sandhost::detail {
namespace {

using Lane = AsyncPlugin::Lane;

// A plugin needs longer to find out whether a script had started than to report a plain failure.
constexpr Duration kReplayReplyGrace = 10s;

// A scripted guest starts its code at once, so its silence does not prove that nothing ran.
Error did_not_start(const GuestLink& link, const std::string& why) {
  return {link.is_duplex() ? ErrorCode::unavailable : ErrorCode::sandbox_lost, why};
}

Strings absolute_paths_in(const std::string& lines) {
  Strings paths;
  std::istringstream stream(lines);
  for (std::string line; std::getline(stream, line);) {
    if (line.starts_with('/')) paths.push_back(line);
  }
  return paths;
}

}  // namespace

// Lets requests that arrive together share one attempt to start the proxy, whether it succeeds or
// fails. Only jobs in the proxy's lane use it, and they run one at a time.
class SandboxFactory::ProxySlot {
 public:
  std::shared_ptr<Proxy> get(Runtime& runtime, const std::shared_ptr<const Config>& config,
                             const BackendConfig& backend, Clock::time_point asked_at) {
    if (proxy_) return proxy_;
    if (failure_ && asked_at < failed_at_) std::rethrow_exception(failure_);
    try {
      return proxy_ = std::make_shared<Proxy>(runtime, config, backend);
    } catch (...) {
      failure_ = std::current_exception();
      failed_at_ = Clock::now();
      throw;
    }
  }

 private:
  std::shared_ptr<Proxy> proxy_;
  std::exception_ptr failure_;
  Clock::time_point failed_at_;
};

SandboxFactory::SandboxFactory(std::shared_ptr<AsyncPlugin> plugin)
    : plugin_(std::move(plugin)),
      runtime_(plugin_->runtime),
      backend_(plugin_->backend),
      warm_language_(backend_.languages.at(backend_.warm_language)),
      usual_limits_(ResolvedLimits::resolve(backend_, {})),
      script_source_(new_source(usual_limits_, {}, false)),
      cell_source_(new_source(usual_limits_, {std::string(kNotebookMarker)}, false)),
      proxy_slot_(std::make_shared<ProxySlot>()) {}

Task<> SandboxFactory::prepare(CancelScope& scope) {
  if (traits_) co_return;
  const auto deadline = plugin_->new_deadline();
  const auto probe = [](PluginInstance& instance, CallDeadline due) {
    return instance.traits(due);
  };
  BackendTraits found = co_await plugin_->call(Lane::io, scope, deadline, probe);
  if (found.enforcement.uses_proxy && !proxy_) co_await start_proxy(scope, deadline);
  if (!traits_) traits_ = std::move(found);
}

Task<> SandboxFactory::start_proxy(CancelScope& scope, Clock::time_point deadline) {
  auto make = [slot = proxy_slot_, runtime = &runtime_, config = plugin_->config,
               backend = &backend_, asked_at = Clock::now()](CancelToken&) {
    return slot->get(*runtime, config, *backend, asked_at);
  };
  auto pending = runtime_.blocking.start(proxy_lane_, std::move(make));
  const bool is_done =
      co_await pending.wait(runtime_.loop, deadline + AsyncPlugin::kReplyGrace, scope);
  scope.check_cancelled();
  if (!is_done) {
    throw Error(ErrorCode::unavailable,
                "the proxy did not start within start_timeout, " +
                    describe_duration(backend_.start_timeout) +
                    "; check that the files of the credentials and egress.ca_file can be read");
  }
  try {
    proxy_ = pending.take();
  } catch (const std::runtime_error& error) {
    throw Error(ErrorCode::misconfigured, error.what());
  }
}

// Only Python's driver can load the library that serves forks.
bool SandboxFactory::is_template_language(const std::string& language) const {
  return language == backend_.warm_language && warm_language_.driver == protocol::Driver::python;
}

// A GPU's driver does not survive a fork.
bool SandboxFactory::can_fork(const SandboxKind& kind) const {
  return is_template_language(kind.language) && traits().forks &&
         traits().enforcement.allows_templates && kind.limits.gpus == 0;
}

bool SandboxFactory::needs_own_template(const SandboxKind& kind) const {
  const bool has_usual_size =
      kind.limits.memory == usual_limits_.memory && kind.limits.cpus == usual_limits_.cpus;
  return !kind.imports.empty() ||
         (!has_usual_size && !backend_.languages.at(kind.language).preload.empty());
}

// A template that persists would outlast the budget that bounds the others.
bool SandboxFactory::can_have_own_template(const SandboxKind& kind) const {
  return can_fork(kind) && !traits().templates_persist && backend_.template_budget != 0;
}

std::shared_ptr<ForkSource> SandboxFactory::source_for(const SandboxKind& kind) const {
  if (!is_template_language(kind.language)) return nullptr;
  if (!needs_own_template(kind)) return script_source_;
  Strings modules = kind.imports;
  if (!modules.empty()) modules.emplace(modules.begin(), kImportsMarker);
  return new_source(kind.limits, modules, true);
}

std::shared_ptr<ForkSource> SandboxFactory::new_source(const ResolvedLimits& limits,
                                                       const Strings& more_modules,
                                                       bool is_required) const {
  const sandhost_sandbox_spec size = limits.spec();
  TemplateSpec spec{warm_language_.preload, size.millicpus, size.memory_bytes, is_required};
  spec.modules.insert(spec.modules.end(), more_modules.begin(), more_modules.end());
  return std::make_shared<ForkSource>(plugin_, std::move(spec));
}

Task<SandboxPtr> SandboxFactory::create(const ResolvedLimits& limits, const Dictionary& env,
                                        const std::string& language, CancelScope& scope) {
  const auto deadline = plugin_->new_deadline();
  // Making a template for one request pays only if later processes can use it too.
  const bool prefer_fork =
      env.empty() && is_template_language(language) && traits().templates_persist;
  ForkSource* const source = prefer_fork ? script_source_.get() : nullptr;
  SandboxPtr sandbox = co_await start(limits, env, source, scope, deadline);
  co_return co_await finish_start(std::move(sandbox), scope, deadline);
}

Task<SandboxPtr> SandboxFactory::create_warm(SandboxKind kind, std::shared_ptr<ForkSource> source,
                                             Urgency urgency, CancelScope& scope) {
  const auto deadline = plugin_->new_deadline();
  SandboxPtr sandbox = co_await start_and_warm(kind, source.get(), urgency, scope, deadline);
  // A stale sandbox's modules changed while they were being loaded. It is replaced only once, in
  // case they change every time.
  if (sandbox->stamp.revision != 0 && sandbox->stamp.revision < revision_) {
    sandbox.reset();
    sandbox = co_await start_and_warm(kind, source.get(), urgency, scope, deadline);
  }
  co_return std::move(sandbox);
}

Task<SandboxPtr> SandboxFactory::create_for_cells(const ResolvedLimits& limits,
                                                  CancelScope& scope) {
  const auto deadline = plugin_->new_deadline();
  const Dictionary no_env;
  SandboxPtr sandbox = co_await start(limits, no_env, cell_source_.get(), scope, deadline);
  // A request is waiting, so a fork is warmed only to learn which files its template has loaded.
  if (sandbox->is_forked && sandbox->stamp.revision != cell_source_->listed_revision.value_or(0)) {
    co_await warm_up(*sandbox, warm_language_, cell_source_.get(), scope, deadline);
  }
  co_return co_await finish_start(std::move(sandbox), scope, deadline);
}

Task<SandboxPtr> SandboxFactory::create_scripted(const ResolvedLimits& limits, ReplayScript script,
                                                 CancelScope& scope) {
  const auto deadline = plugin_->new_deadline();
  auto replay = [limits, whole = std::move(script)](PluginInstance& instance, CallDeadline due) {
    return instance.replay(limits, whole, due);
  };
  try {
    StartedSandbox started =
        co_await plugin_->call(Lane::start, scope, deadline, std::move(replay), kReplayReplyGrace);
    SandboxPtr sandbox =
        adopt(std::move(started), limits, {}, GuestLink::Direction::receive_only, scope);
    if (traits().enforcement.confines) co_await confine(*sandbox, scope, deadline);
    co_return co_await finish_start(std::move(sandbox), scope, deadline);
  } catch (const PluginTimeout& error) {
    throw Error(ErrorCode::sandbox_lost, error.what());
  } catch (const Error&) {
    throw;
  } catch (const std::exception& error) {
    throw Error(ErrorCode::sandbox_lost, error.what());
  }
}

// Returns a confined sandbox, whose guest may not have greeted yet.
Task<SandboxPtr> SandboxFactory::start(const ResolvedLimits& limits, const Dictionary& env,
                                       ForkSource* source, CancelScope& scope,
                                       Clock::time_point deadline) {
  std::shared_ptr<TemplateSlot> slot;
  if (source && can_fork({limits, backend_.warm_language})) slot = source->use();
  const auto make = [limits, slot](PluginInstance& instance, CallDeadline due) {
    return instance.start(limits, slot.get(), due);
  };
  StartedSandbox started = co_await plugin_->call(Lane::start, scope, deadline, make);
  SandboxPtr sandbox = adopt(std::move(started), limits, env, GuestLink::Direction::duplex, scope);
  note_revision(sandbox->stamp.revision);
  if (traits().enforcement.confines) co_await confine(*sandbox, scope, deadline);
  co_return std::move(sandbox);
}

Task<SandboxPtr> SandboxFactory::start_and_warm(const SandboxKind& kind, ForkSource* source,
                                                Urgency urgency, CancelScope& scope,
                                                Clock::time_point deadline) {
  const Dictionary no_env;
  SandboxPtr sandbox = co_await start(kind.limits, no_env, source, scope, deadline);
  // Warming is also how the host learns which files a new template has loaded, so the first fork of
  // each revision is warmed even while requests wait.
  const bool is_hurried =
      source && sandbox->is_forked && source->listed_revision == sandbox->stamp.revision &&
      (urgency == Urgency::awaited || runtime_.loop.now() < source->hurried_until);
  if (!is_hurried)
    co_await warm_up(*sandbox, backend_.languages.at(kind.language), source, scope, deadline);
  co_return co_await finish_start(std::move(sandbox), scope, deadline);
}

SandboxPtr SandboxFactory::adopt(StartedSandbox started, const ResolvedLimits& limits,
                                 Dictionary env, GuestLink::Direction direction,
                                 const CancelScope& scope) {
  env.insert(traits().enforcement.env.begin(), traits().enforcement.env.end());
  const protocol::Setup setup{static_cast<uint64_t>(plugin_->config->lease.count()),
                              to_environment(env), plugin_->config->tool_folders};
  return std::make_unique<RunningSandbox>(plugin_, std::move(started), setup, direction, limits,
                                          scope.join_cleanup());
}

Task<> SandboxFactory::confine(RunningSandbox& sandbox, CancelScope& scope,
                               Clock::time_point deadline) {
  const auto take_warning = [&](const protocol::Frame& frame) {
    if (frame.type != Type::warning || !sandbox.warnings.empty()) {
      throw protocol::ProtocolError("an unexpected frame");
    }
    sandbox.warnings.emplace_back(frame.payload.substr(0, protocol::kMaxPathBytes));
  };
  const std::string payload =
      Enforcement::confinement(*backend_.policy, proxy_ ? proxy_->authority_pem() : "");
  const Channel job(sandbox.link(), *scope.waker, Type::confine, payload, take_warning);
  co_await wait_for_guest(sandbox, &job, scope, deadline);
  if (job.outcome && job.outcome->ending != protocol::EndReason::finished) {
    throw Error(ErrorCode::refused, job.outcome->error_message.substr(0, protocol::kMaxPathBytes));
  }
}

Task<> SandboxFactory::warm_up(RunningSandbox& sandbox, const protocol::Language& language,
                               ForkSource* source, CancelScope& scope, Clock::time_point deadline) {
  std::string loaded_files;
  const auto take_files = [&](const protocol::Frame& frame) {
    if (frame.type != Type::out || loaded_files.size() > protocol::kMaxDisplayBytes) {
      throw protocol::ProtocolError("an unexpected frame");
    }
    loaded_files += frame.payload;
  };
  const Channel job(sandbox.link(), *scope.waker, Type::warm, protocol::encode(language),
                    take_files);
  co_await wait_for_guest(sandbox, &job, scope, deadline);
  // Any other trouble with the interpreter is left for the run to report, as a cold run would.
  if (job.outcome && job.outcome->error_code() == ErrorCode::preload_failed) {
    throw Error(ErrorCode::preload_failed,
                job.outcome->error_message.substr(0, protocol::kMaxPathBytes));
  }
  if (loaded_files.empty()) co_return;
  if (source && sandbox.is_forked && source->listed_revision == sandbox.stamp.revision) co_return;
  has_ipython_ = loaded_files.ends_with("\n" + std::string(kNotebookMarker) + "\n");
  const uint64_t memory_bytes = number_after(loaded_files, "\n" + std::string(kMemoryMarker));
  co_await watch_loaded_files(std::move(loaded_files), sandbox.stamp, scope, deadline);
  if (!source || !sandbox.is_forked) co_return;
  source->listed_revision = sandbox.stamp.revision;
  source->memory_bytes = memory_bytes;
}

// Waits for `job` to end or, without one, for the guest's greeting.
Task<> SandboxFactory::wait_for_guest(RunningSandbox& sandbox, const Channel* job,
                                      CancelScope& scope, Clock::time_point deadline) {
  GuestLink& link = sandbox.link();
  link.on_change = [&scope] { scope.waker->wake(); };
  const ScopeExit stop_listening([&link] { link.on_change = nullptr; });
  while (link.is_open() && !(job ? job->is_over() : link.has_greeted())) {
    scope.check_cancelled();
    if (runtime_.loop.now() >= deadline) {
      throw did_not_start(link, "the sandbox did not start within start_timeout, " +
                                    describe_duration(backend_.start_timeout));
    }
    co_await scope.waker->sleep_until(deadline);
  }
  // A scripted guest may have finished its whole script already.
  if (!link.is_open() && (link.is_duplex() || !link.has_greeted())) {
    throw did_not_start(link, "the sandbox did not start: " + link.why_closed());
  }
  found_limits_ = link.found_limits();
  if (!link.refusal().empty()) throw Error(ErrorCode::refused, link.refusal());
}

Task<SandboxPtr> SandboxFactory::finish_start(SandboxPtr sandbox, CancelScope& scope,
                                              Clock::time_point deadline) {
  co_await wait_for_guest(*sandbox, nullptr, scope, deadline);
  const std::string& warning = sandbox->link().warning();
  if (!warning.empty()) sandbox->warnings.push_back(warning);
  if (proxy_) sandbox->use_proxy(proxy_);
  co_return std::move(sandbox);
}

// `files` has a path on each line. The list can be trusted because no request has reached the
// sandbox that gave it.
Task<> SandboxFactory::watch_loaded_files(std::string files, StartStamp stamp, CancelScope& scope,
                                          Clock::time_point deadline) {
  if (stamp.revision == 0 || (stamp.revision == watched_revision_ && files == watched_files_)) {
    co_return;
  }
  auto watch = [files, stamp](PluginInstance& instance, CallDeadline /*due*/) {
    instance.watch(absolute_paths_in(files), stamp);
    return instance.revision();
  };
  const uint64_t revision = co_await plugin_->call(Lane::io, scope, deadline, std::move(watch));
  note_revision(revision);
  if (stamp.revision < watched_revision_) co_return;
  watched_revision_ = stamp.revision;
  watched_files_ = std::move(files);
}

Task<> SandboxFactory::refresh_revision(CancelScope& scope) {
  uint64_t revision = plugin_->quick_revision();
  if (revision == 0) {
    const auto ask = [](PluginInstance& instance, CallDeadline) { return instance.revision(); };
    revision = co_await plugin_->call(Lane::io, scope, plugin_->new_deadline(), ask);
  }
  note_revision(revision);
}

void SandboxFactory::note_revision(uint64_t revision) {
  if (revision <= revision_) return;
  if (std::exchange(revision_, revision) == 0) return;
  runtime_.log(LogLevel::info, "backend {}: its files have changed, so sandboxes are made afresh",
               backend_.name);
  if (on_new_revision) on_new_revision();
}

void SandboxFactory::amend_report(BackendReport& report) const {
  for (const auto& [name, how] : found_limits_) {
    if (report.limits.erase(name) == 0) continue;
    if (how.empty()) {
      report.notes.push_back("seen from inside a sandbox, the limit `" + name + "` does not hold");
    } else {
      report.limits[name] = how;
    }
  }
}

}  // namespace sandhost::detail
