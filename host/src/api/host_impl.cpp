#include "api/host_impl.hpp"

#include <future>

#include "dispatch/validate.hpp"

namespace sandhost::detail {
namespace {

Error closed() {
  return {"HostClosed", "the host is closed"};
}

// A slip in the default backend's options should show now. A plugin that will not load is met at
// the first request instead, where there may be a fallback.
void check_default_options(const Config& config) {
  const BackendConfig& backend = config.backend("");
  if (backend.options.children.empty()) return;
  Plugin plugin;
  try {
    plugin = load_plugin_of(backend, config);
  } catch (const Error&) {
    return;
  }
  check_options(backend, plugin);
}

}  // namespace

Config load_checked_config(const HostOptions& options) {
  Config config = Config::load(options);
  for (const auto& [name, backend] : config.backends) {
    if (backend.origin.source) check_options(backend, load_plugin_of(backend, config));
  }
  return config;
}

HostImpl::HostImpl(const HostOptions& options)
    : options_(options), config_(std::make_shared<Config>(Config::load(options))) {
  check_default_options(*config_);
  Runtime& runtime =
      runtime_.emplace(options.log, config_->log_level, config_->audit_log, config_->buffer_budget);
  Dispatcher& dispatcher = dispatcher_.emplace(runtime, config_, options.warm);
  if (options.warm) runtime.loop.post([&dispatcher] { dispatcher.fill_default_pool(); });
}

std::shared_ptr<const Config> HostImpl::config() const {
  // In a fork the lock may be held for ever, and nothing else runs.
  if (is_in_a_fork()) return config_;
  const std::scoped_lock lock(config_mutex_);
  return config_;
}

std::shared_lock<std::shared_mutex> HostImpl::hold_open() {
  if (is_in_a_fork()) throw closed();
  std::shared_lock lock(use_);
  if (is_closed_) throw closed();
  return lock;
}

void HostImpl::reload() {
  const auto fresh = std::make_shared<const Config>(load_checked_config(options_));
  const auto open = hold_open();
  Fd audit_file = AuditFile::open(fresh->audit_log);
  call([&] {
    runtime_->audit.replace_file(std::move(audit_file), fresh->audit_log);
    dispatcher_->reload(fresh);
    const std::scoped_lock lock(config_mutex_);
    config_ = fresh;
  });
}

void HostImpl::update_client(const std::shared_ptr<const Client>& client) {
  const auto open = hold_open();
  call([&] { dispatcher_->update_client(client); });
}

void HostImpl::remove_client(const std::string& name) {
  const auto open = hold_open();
  call([&] { dispatcher_->remove_client(name); });
}

Load HostImpl::load() {
  const auto open = hold_open();
  Load found;
  call([&] { found = dispatcher_->load(); });
  return found;
}

std::shared_ptr<HostImpl> HostImpl::make(const HostOptions& options) {
  return {new HostImpl(options), [](HostImpl* core) {
            if (!core->is_in_a_fork()) delete core;
          }};
}

Operation HostImpl::start(Action action, Streaming streaming,
                          std::shared_ptr<const Client> client) {
  const auto asked_at = Clock::now();
  try {
    if (is_in_a_fork()) {
      throw Error("HostClosed",
                  "this host belongs to the process that this one was forked from; make a new one");
    }
    // The empty name is the owner's, whose sessions no client may reach.
    if (client && client->name.empty()) throw Error("BadRequest", "a Client needs a name");
    validate(action, *config(), client.get());
    if (std::holds_alternative<Connect>(action)) streaming = {true, true};
    const auto open = hold_open();
    // The owner's requests were in this process's memory already, so only clients' are counted.
    auto share = std::make_shared<BufferBudget::Share>(
        runtime_->buffers, client ? client->name : "", client ? bulk_bytes(action) : 0);
    auto progress = std::make_shared<OperationState>(&runtime_->loop, streaming, std::move(client),
                                                     std::move(share));
    runtime_->loop.post([this, progress, asked_at, action = std::move(action)]() mutable {
      runtime_->spawn(dispatcher_->perform(std::move(action), std::move(progress), asked_at));
    });
    return Operation(std::move(progress));
  } catch (const Error& error) {
    Result result;
    if (const auto* request = std::get_if<Request>(&action)) {
      result.id = request->id.substr(0, 1024);
    }
    set_failure(result, error.status(), error.name(), error.what());
    return finished_operation(std::move(result));
  }
}

void HostImpl::call(const Callback& work) {
  auto task = std::make_shared<std::packaged_task<void()>>(work);
  std::future<void> done = task->get_future();
  runtime_->loop.post([task] { (*task)(); });
  done.get();
}

void HostImpl::with_engine(const std::string& name,
                           const std::function<void(Engine&, Patience)>& work) {
  const auto open = hold_open();
  ContextPtr context;
  Engine* engine = nullptr;
  call([&] {
    context = dispatcher_->context();
    engine = &context->backend(context->config.backend(name)).engine();
  });
  const BackendConfig& backend = context->config.backend(name);
  const PollableFlag never;
  std::packaged_task<void()> task(
      [&] { work(*engine, {Clock::now() + backend.start_timeout, never.fd()}); });
  start_thread_without_signals([&] { task(); }).join();
  task.get_future().get();
}

Sweep HostImpl::collect_garbage(const std::string& name, bool dry_run) {
  Sweep sweep{.backend = config()->backend(name).name};
  try {
    with_engine(sweep.backend, [&](Engine& engine, Patience patience) {
      engine.collect_garbage(dry_run, sweep.removed, patience);
    });
  } catch (const std::exception& error) {
    sweep.problem = error.what();
  }
  return sweep;
}

std::string HostImpl::trial_run_problem(const BackendConfig& backend) {
  // It imports the modules itself, because a cold start only looks for them.
  const Strings& preload = backend.languages.at("python").preload;
  const std::string code = preload.empty() ? "" : "import " + join(preload, ", ");
  const Result trial = start(Request{.code = code, .backend = backend.name}, {}).wait();
  if (trial.error) return "a trial run failed: " + trial.error->message;
  if (!trial.ok()) return "a trial run failed: " + trial.err.substr(0, 2000);
  return trial.backend == backend.name ? "" : "a trial run fell back to " + quote(trial.backend);
}

BackendReport HostImpl::diagnose(const std::string& name, bool with_trial) {
  const auto settings = config();
  const BackendConfig& backend = settings->backend(name);
  BackendReport report;
  try {
    with_engine(backend.name,
                [&](Engine& engine, Patience patience) { report = engine.probe(patience); });
    if (with_trial) {
      report.problem = trial_run_problem(backend);
      const auto open = hold_open();
      call([&] {
        Context& context = *dispatcher_->context();
        if (&context.config == settings.get()) context.backend(backend).correct(report);
      });
    } else {
      report.notes.emplace_back("no code was tried, because the config does not mention it");
    }
  } catch (const std::exception& error) {
    report.problem = error.what();
  }
  report.name = backend.name;
  report.plugin = backend.plugin;
  report.is_default = backend.name == settings->default_backend;
  report.usable = report.problem.empty();
  return report;
}

void HostImpl::close() {
  if (is_in_a_fork()) return;
  std::call_once(closing_, [this] {
    {
      const std::unique_lock lock(use_);
      is_closed_ = true;
    }
    std::promise<void> quiet;
    runtime_->loop.post([&] {
      dispatcher_->shut_down();
      runtime_->when_no_tasks_remain([&] { quiet.set_value(); });
    });
    quiet.get_future().wait();
    // On the loop, which has nothing else left to do: plugins expect a thread without signals.
    call([this] { dispatcher_.reset(); });
    runtime_.reset();
  });
}

}  // namespace sandhost::detail
