#include "api/host_impl.hpp"

#include <sandhost/delegate.hpp>

#include <algorithm>
#include <future>

#include "api/tool_threads.hpp"
#include "base/error_text.hpp"
#include "dispatch/validate.hpp"
#include "job/outcome.hpp"
#include "plugin/loader.hpp"
#include "runtime/action_id.hpp"
#include "store/catalogue.hpp"

namespace sandhost::detail {
namespace {

void require_tools_answered(const Request& request, Streaming streaming,
                            const HostOptions& options) {
  if (options.delegate)
    throw Error(ErrorCode::bad_request, "a host with a delegate takes no `tools`");
  const auto has_function = [](const Tool& tool) { return tool.function != nullptr; };
  if (streaming.tool_calls || std::ranges::all_of(request.tools, has_function)) return;
  throw Error(ErrorCode::bad_request,
              "nothing would answer the calls to `tools`; give each a function, or ask for the "
              "stream of tool calls: SANDHOST_STREAM_TOOL_CALLS in C, or Operate on a server");
}

Error host_is_closed() {
  return {ErrorCode::host_closed, "the host is closed"};
}

// The empty name belongs to the host's owner, whose sessions no client may reach.
void require_client_name(const std::string& name) {
  if (name.empty()) throw Error(ErrorCode::bad_request, "a Client needs a name");
}

// A fresh run goes straight to the queue. Only the loop can put its refusal in the audit log or the
// debugging log.
bool may_be_refused_early(const Action& action, const Config& config) {
  const auto* request = std::get_if<Request>(&action);
  return request && request->session.empty() && config.audit_log.empty() &&
         config.log_level != LogLevel::debug;
}

Result failed_result(const Action& action, const Error& error) {
  Result result = identified_result(action);
  set_failure(result, error);
  return result;
}

Task<> as_task(Callback work) {
  co_return work();
}

Task<> probe_backend(AsyncPlugin& plugin, CancelScope& scope, BackendReport& report) {
  const auto probe = [](PluginInstance& instance, CallDeadline due) { return instance.probe(due); };
  report = co_await plugin.call(AsyncPlugin::Lane::io, scope, plugin.new_deadline(), probe);
}

Task<> sweep_backend(AsyncPlugin& plugin, CancelScope& scope, bool dry_run, Sweep& sweep) {
  // The failure is caught in the job, so that what was removed before it is still reported.
  auto collect = [found = sweep, dry_run](PluginInstance& instance, CallDeadline due) mutable {
    try {
      instance.collect_garbage(dry_run, found.removed, due);
    } catch (const Error& error) {
      found.problem = error.what();
    }
    return found;
  };
  sweep =
      co_await plugin.call(AsyncPlugin::Lane::io, scope, plugin.new_deadline(), std::move(collect));
}

// A mistake in the default backend's options is reported as the host is made. A plugin that will
// not load is left for the first request to report, because that request may have a fallback.
void check_default_options(const Config& config) {
  const BackendConfig& backend = config.backend("");
  if (backend.options.children.empty()) return;
  LoadedPlugin plugin;
  try {
    plugin = load_plugin_of(backend, config);
  } catch (const Error&) {
    return;
  }
  check_options(backend, plugin);
}

}  // namespace

Config load_checked_config(const HostOptions& options) {
  Faults faults;
  Config config = Config::read(ConfigSources::read(options, faults), faults);
  check_plugins(config, faults);
  faults.throw_if_any();
  return config;
}

Operation finished_operation(Result result) {
  auto state = std::make_shared<OperationState>(nullptr, Streaming{});
  state->finish(std::move(result));
  return Operation(std::move(state));
}

std::shared_ptr<HostImpl> HostImpl::make(const HostOptions& options) {
  return {new HostImpl(options), [](HostImpl* host) {
            if (!host->is_in_a_fork()) delete host;
          }};
}

HostImpl::HostImpl(const HostOptions& options) : options_(options) {
  if (options.delegate) return;
  config_ = std::make_shared<Config>(Config::load(options));
  check_default_options(*config_);
  Runtime& runtime =
      runtime_.emplace(options.log, config_->log_level, config_->audit_log, config_->buffer_budget);
  Dispatcher& dispatcher = dispatcher_.emplace(runtime, config_, options.warm);
  if (options.warm) runtime.loop.post([&dispatcher] { dispatcher.fill_default_pool(); });
}

std::shared_ptr<const Config> HostImpl::config() const {
  require_no_delegate();
  // In a fork, the lock may belong to a thread that does not exist there, and nothing reloads.
  if (is_in_a_fork()) return config_;
  const std::scoped_lock lock(config_mutex_);
  return config_;
}

std::shared_lock<std::shared_mutex> HostImpl::hold_open() {
  require_no_delegate();
  if (is_in_a_fork()) throw host_is_closed();
  std::shared_lock lock(use_);
  if (is_closed_) throw host_is_closed();
  return lock;
}

void HostImpl::require_no_delegate() const {
  if (!options_.delegate) return;
  throw Error(ErrorCode::bad_request, "a host with a delegate has no config and no clients");
}

void HostImpl::reload() {
  require_no_delegate();
  const auto fresh = std::make_shared<const Config>(load_checked_config(options_));
  Fd audit_file = AuditFile::open(fresh->audit_log);
  run_on_loop([&] {
    runtime_->audit.replace_file(std::move(audit_file), fresh->audit_log);
    dispatcher_->reload(fresh);
    const std::scoped_lock lock(config_mutex_);
    config_ = fresh;
  });
}

void HostImpl::update_client(const std::shared_ptr<const Client>& client) {
  require_client_name(client ? client->name : "");
  post_to_loop([this, client] { dispatcher_->update_client(client); });
}

void HostImpl::remove_client(const std::string& name) {
  require_client_name(name);
  post_to_loop([this, name] { dispatcher_->remove_client(name); });
}

void HostImpl::stop_waking() {
  post_to_loop([this] { dispatcher_->stop_waking(); });
}

Load HostImpl::load() {
  Load found;
  run_on_loop([&] { found = dispatcher_->load(); });
  return found;
}

Operation HostImpl::start(Action action, Streaming streaming,
                          std::shared_ptr<const Client> client) {
  const auto asked_at = Clock::now();
  try {
    if (is_in_a_fork()) {
      throw Error(ErrorCode::host_closed,
                  "this host belongs to the process that this one was forked from; make a new one");
    }
    if (client) require_client_name(client->name);
    const auto* request = std::get_if<Request>(&action);
    const bool has_tools = request && !request->tools.empty();
    if (has_tools) require_tools_answered(*request, streaming, options_);
    if (options_.delegate && !client) return options_.delegate->start(std::move(action), streaming);
    const auto settings = config();
    validate(action, *settings, client.get());
    if (std::holds_alternative<Connect>(action)) streaming = {true, true};
    const auto open = hold_open();
    // An overloaded host refuses most of its runs, and doing so here spares the loop.
    if (may_be_refused_early(action, *settings)) {
      if (const auto refusal = dispatcher_->admission().foresee_refusal(client.get())) {
        Result result = failed_result(action, *refusal);
        result.timing.start = result.duration = Clock::now() - asked_at;
        result.client = std::move(client);
        return finished_operation(std::move(result));
      }
    }
    // The owner's requests were in this process's memory already, so only clients' are counted.
    auto share = std::make_shared<BufferBudget::Share>(
        runtime_->buffers, client ? client->name : "", client ? bulk_bytes(action) : 0);
    auto operation = std::make_shared<OperationState>(&runtime_->loop, streaming, std::move(client),
                                                      std::move(share));
    std::shared_ptr<ToolThreads> tool_threads;
    if (has_tools && !streaming.tool_calls) {
      tool_threads = std::make_shared<ToolThreads>(operation, request->tools);
      tool_threads->start();
      // The loop must not run the destructor of anything that a function has captured.
      for (Tool& tool : std::get<Request>(action).tools) tool.function = nullptr;
    }
    runtime_->loop.post([this, operation, asked_at, action = std::move(action)]() mutable {
      runtime_->spawn(dispatcher_->perform(std::move(action), std::move(operation), asked_at));
    });
    return Operation(std::move(operation), std::move(tool_threads));
  } catch (const Error& error) {
    return finished_operation(failed_result(action, error));
  }
}

void HostImpl::run_on_loop(const Callback& work) {
  const auto open = hold_open();
  runtime_->submit([&work] { return as_task(work); }).get();
}

void HostImpl::post_to_loop(Callback work) {
  const auto open = hold_open();
  runtime_->loop.post([this, work = std::move(work)] { runtime_->spawn(as_task(work)); });
}

void HostImpl::maintain(const std::string& backend, const Dispatcher::Maintenance& work) {
  auto open = hold_open();
  std::future<void> done = runtime_->submit([&] { return dispatcher_->maintain(backend, work); });
  open.unlock();
  done.get();
}

Sweep HostImpl::collect_garbage(const std::string& name, bool dry_run) {
  Sweep sweep{.backend = config()->backend(name).name};
  try {
    maintain(sweep.backend, [&](SandboxProvider& provider, CancelScope& scope) {
      return sweep_backend(provider.factory().plugin(), scope, dry_run, sweep);
    });
  } catch (const std::exception& error) {
    sweep.problem = error.what();
  }
  return sweep;
}

// The sweep has a view of the store of its own, as another host's would.
Sweep HostImpl::sweep_session_store(bool dry_run) const {
  const auto settings = config()->sessions;
  const auto store = std::make_shared<Store>(settings.store);
  Sweep sweep{.backend = "session store"};
  try {
    sweep.removed = sweep_store(store, {.retention = settings.retention, .dry_run = dry_run});
    leave_store(*store);
  } catch (const std::exception& error) {
    sweep.problem = error.what();
  }
  return sweep;
}

std::string HostImpl::trial_run_problem(const BackendConfig& backend, const Config& config) {
  // The trial imports the preloaded modules itself, because a cold start only looks for them.
  const Strings& preload = backend.languages.at(config.language({})).preload;
  const std::string code = preload.empty() ? "" : "import " + join(preload, ", ");
  const Result trial = start(Request{.code = code, .backend = backend.name}, {}).wait();
  if (trial.error) return "a trial run failed: " + trial.error->message;
  if (!trial.ok()) return "a trial run failed: " + trial.err.substr(0, 2000);
  return trial.backend == backend.name ? "" : "a trial run fell back to " + quote(trial.backend);
}

BackendReport HostImpl::diagnose(const std::string& name, bool with_trial) {
  if (options_.delegate) return options_.delegate->diagnose(name);
  const auto probed_config = config();
  const BackendConfig& backend = probed_config->backend(name);
  BackendReport report;
  try {
    maintain(backend.name, [&](SandboxProvider& provider, CancelScope& scope) {
      return probe_backend(provider.factory().plugin(), scope, report);
    });
    if (with_trial) {
      report.problem = trial_run_problem(backend, *probed_config);
      maintain(backend.name, [&](SandboxProvider& provider, CancelScope& /*scope*/) {
        // After a reload, the provider is not the one that was probed.
        const SandboxFactory& factory = provider.factory();
        return as_task([&] {
          if (factory.plugin().config == probed_config) factory.amend_report(report);
        });
      });
    } else {
      report.notes.emplace_back("no code was tried, because the config does not mention it");
    }
  } catch (const std::exception& error) {
    report.problem = error.what();
  }
  report.name = backend.name;
  report.plugin = backend.plugin;
  report.is_default = backend.name == probed_config->default_backend;
  report.usable = report.problem.empty();
  return report;
}

void HostImpl::close() {
  if (is_in_a_fork()) return;
  if (options_.delegate) return options_.delegate->close();
  std::call_once(closing_, [this] {
    {
      const std::unique_lock lock(use_);
      is_closed_ = true;
    }
    runtime_->drain([this] { dispatcher_->shut_down(); });
    runtime_->drain([this] {
      dispatcher_.reset();
      runtime_->spawn(runtime_->audit.close());
    });
    runtime_.reset();
  });
}

}  // namespace sandhost::detail
