#include "backend/engine.hpp"

#include <sandhost/plugin.hpp>

#include <nlohmann/json.hpp>

#include "base/install_paths.hpp"
#include "base/json.hpp"
#include "base/random.hpp"
#include "document/schema.hpp"

namespace sandhost::detail {
namespace {

using plugin::text;
using plugin::view;

constexpr size_t kMaxExplanationBytes = 8192;
constexpr Duration kTemplateRetryDelay = 30s;
constexpr std::string_view kNoOptions = R"({"additionalProperties": false})";

class Call : public sandhost_call {
 public:
  explicit Call(Patience patience)
      : sandhost_call{
            sizeof(sandhost_call), patience.cancel_fd,
            static_cast<uint64_t>(
                std::max(std::chrono::ceil<Duration>(patience.deadline - Clock::now()), 1ms)
                    .count()),
            [](sandhost_call* self, sandhost_text message) {
              static_cast<Call*>(self)->why_ = view(message).substr(0, kMaxExplanationBytes);
            }} {}

  void check(sandhost_code code) const {
    if (code == SANDHOST_OK) return;
    std::string why = why_.substr(0, why_.find_last_not_of(" \n") + 1);
    if (why.empty()) why = fmt::format("the plugin failed with code {} and gave no reason", code);
    if (code == SANDHOST_REFUSED) throw Error(kRefused, why, Status::rejected);
    if (code == SANDHOST_LOST) throw Error(kSandboxLost, why, Status::lost);
    throw Error(code == SANDHOST_MISCONFIGURED ? kMisconfigured : kUnavailable, why,
                Status::unavailable);
  }

 private:
  std::string why_;
};

struct Report : sandhost_report {
  Report()
      : sandhost_report{
            sizeof(sandhost_report),
            [](sandhost_report* self, sandhost_text name) { of(self).isolation = view(name); },
            [](sandhost_report* self, sandhost_text name) {
              of(self).abilities.emplace_back(view(name));
            },
            [](sandhost_report* self, sandhost_text limit, sandhost_text how) {
              of(self).limits[std::string(view(limit))] = view(how);
            },
            [](sandhost_report* self, sandhost_text line) {
              of(self).notes.emplace_back(view(line));
            },
            [](sandhost_report* self, uint64_t total_bytes, uint64_t overhead_bytes) {
              static_cast<Report*>(self)->traits = {.memory_budget = total_bytes,
                                                    .memory_overhead = overhead_bytes};
            }} {}
  static BackendReport& of(sandhost_report* self) { return static_cast<Report*>(self)->found; }
  BackendReport found;
  Traits traits;
};

struct Removals : sandhost_sweep {
  Removals(bool only_say, Strings& into)
      : sandhost_sweep{sizeof(sandhost_sweep), only_say,
                       [](sandhost_sweep* self, sandhost_text what) {
                         static_cast<Removals*>(self)->names.emplace_back(view(what));
                       }},
        names(into) {}
  Strings& names;
};

struct OpenArguments : sandhost_backend_config {
  Dictionary options;
};

void index_options(const nlohmann::json& options, const std::string& prefix, Dictionary& index) {
  for (const auto& [name, value] : options.items()) {
    index[prefix + name] = value.is_string() ? value.get<std::string>() : value.dump();
    if (value.is_structured()) index_options(value, prefix + name + "/", index);
  }
}

std::vector<sandhost_text> texts(const Strings& strings) {
  std::vector<sandhost_text> all;
  all.reserve(strings.size());
  for (const std::string& each : strings) all.push_back(text(each));
  return all;
}

// Python first: where two installations have a program of one name, its folder should win.
Strings programs_of(const BackendConfig& backend) {
  Strings programs{backend.languages.at("python").command[0]};
  for (const auto& [name, language] : backend.languages) {
    if (std::ranges::count(programs, language.command[0]) == 0) {
      programs.push_back(language.command[0]);
    }
  }
  return programs;
}

}  // namespace

Plugin load_plugin_of(const BackendConfig& backend, const Config& config) {
  try {
    return load_plugin(backend.plugin, config.plugin_paths);
  } catch (const Error& error) {
    const bool is_implied = backend.origin.key != "plugin";
    backend.origin.reject((is_implied ? "this needs a `plugin` key, because " : "") +
                          std::string(error.what()));
  }
}

std::string check_options(const BackendConfig& backend, const Plugin& plugin) {
  Node options = backend.options;
  const std::string_view schema = view(plugin.table.options_schema);
  try {
    return apply_schema(options, schema.empty() ? kNoOptions : schema, kHostHandledOptions);
  } catch (const Error& error) {
    if (error.name() == "BadConfig") throw;
    throw Error("BadPlugin", fmt::format("the options_schema of {} is not valid: {}",
                                         plugin.file.string(), error.what()));
  }
}

Engine::Engine(const BackendConfig& backend, const Config& config, const Log& log)
    : backend_(backend),
      config_(config),
      log_(log),
      services_{{sizeof(sandhost_services), SANDHOST_ABI_MINOR,
                 [](const sandhost_services* self, int32_t level, sandhost_text message) {
                   const Engine& engine = *static_cast<const Services*>(self)->engine;
                   engine.log_(static_cast<LogLevel>(std::clamp(level, 0, 3)), "backend {}: {}",
                               engine.backend_.name, view(message));
                 },
                 [](const sandhost_services*, sandhost_text) -> const void* { return nullptr; }},
                this} {}

Engine::~Engine() {
  template_ = {};
  if (instance_) plugin_.close(*instance_);
}

void Engine::open(Patience patience) {
  Plugin plugin;
  std::string json;
  try {
    plugin = load_plugin_of(backend_, config_);
    json = check_options(backend_, plugin);
  } catch (const Error& error) {
    throw Error(kMisconfigured, error.what(), Status::unavailable);
  }
  const Strings programs = programs_of(backend_);
  const std::vector<sandhost_text> program_texts = texts(programs);
  const std::string guest = guest_program();
  const std::string folder = plugin.file.parent_path();
  OpenArguments arguments{
      {.size = sizeof(sandhost_backend_config),
       .program_count = static_cast<uint32_t>(programs.size()),
       .programs = program_texts.data(),
       .name = text(backend_.name),
       .options_json = text(json),
       .option =
           [](const sandhost_backend_config* self, sandhost_text name) {
             const Dictionary& options = static_cast<const OpenArguments*>(self)->options;
             const auto found = options.find(std::string(view(name)));
             return found == options.end() ? sandhost_text{} : text(found->second);
           },
       .guest_path = text(guest),
       .plugin_folder = text(folder),
       .policy_json = text(config_.policy ? config_.policy->json.c_str() : "")}};
  index_options(parse_json(json), "", arguments.options);
  Call call(patience);
  sandhost_backend* instance = nullptr;
  call.check(plugin.table.open(&services_, &arguments, &call, &instance));
  plugin_ = plugin.table;
  instance_ = instance;
}

template <class Table>
const Table* Engine::extension(std::string_view name) const {
  return static_cast<const Table*>(plugin_.extension ? plugin_.extension(instance(), text(name))
                                                     : nullptr);
}

const BackendReport& Engine::ensure_probed(Patience patience) {
  if (report_) return *report_;
  if (!instance_) open(patience);
  Call call(patience);
  Report report;
  call.check(plugin_.probe(instance(), &call, &report));
  if (report.found.isolation.empty()) {
    throw Error(kMisconfigured, "the plugin's probe did not name its isolation",
                Status::unavailable);
  }
  traits_ = report.traits;
  traits_.memory_budget = backend_.memory_budget.value_or(traits_.memory_budget);
  if (traits_.memory_budget)
    report.found.notes.push_back("its memory budget is " + describe_size(traits_.memory_budget));
  const auto* forks = extension<sandhost_fork_extension>(SANDHOST_EXTENSION_FORK);
  traits_.templates_persist = forks && forks->templates_persist;
  changes_ = extension<sandhost_changes_extension>(SANDHOST_EXTENSION_CHANGES);
  if (const auto* replays = extension<sandhost_replay_extension>(SANDHOST_EXTENSION_REPLAY)) {
    traits_.max_script_bytes = replays->max_script_bytes(instance());
  } else {
    report.found.abilities.insert(report.found.abilities.begin(),
                                  {SANDHOST_ABILITY_SESSIONS, SANDHOST_ABILITY_LIVE_INPUT});
  }
  traits_.enforcement = Enforcement::of(config_, backend_, report.found);
  return report_.emplace(std::move(report.found));
}

BackendReport Engine::probe(Patience patience) {
  const std::scoped_lock lock(mutex_);
  report_.reset();
  return ensure_probed(patience);
}

Traits Engine::traits(Patience patience) {
  const std::scoped_lock lock(mutex_);
  ensure_probed(patience);
  return traits_;
}

Strings Engine::extensions() const {
  Strings names{SANDHOST_EXTENSION_FORK, SANDHOST_EXTENSION_REPLAY, SANDHOST_EXTENSION_GC,
                SANDHOST_EXTENSION_CHANGES};
  std::erase_if(names, [this](const std::string& name) { return !extension<void>(name); });
  return names;
}

void Engine::collect_garbage(bool dry_run, Strings& removed, Patience patience) {
  traits(patience);
  const auto* gc = extension<sandhost_gc_extension>(SANDHOST_EXTENSION_GC);
  Call call(patience);
  Removals removals(dry_run, removed);
  if (gc) call.check(gc->collect(instance(), &removals, &call));
}

uint64_t Engine::quick_revision() const {
  const sandhost_changes_extension* changes = changes_;
  return changes ? changes->quick_revision(instance()) : 0;
}

uint64_t Engine::revision() const {
  const sandhost_changes_extension* changes = changes_;
  return changes ? changes->revision(instance()) : 0;
}

void Engine::watch(const Strings& loaded_files, const Vintage& vintage) const {
  const sandhost_changes_extension* changes = changes_;
  if (!changes || !changes->watch) return;
  const std::vector<sandhost_text> paths = texts(loaded_files);
  const std::chrono::nanoseconds since = vintage.time.time_since_epoch();
  const sandhost_loaded_files loaded{sizeof loaded, static_cast<uint32_t>(paths.size()),
                                     paths.data(), vintage.revision,
                                     static_cast<uint64_t>(since.count())};
  changes->watch(instance(), &loaded);
}

Engine::Started Engine::start(const ResolvedLimits& budget, bool prefer_fork,
                              const std::optional<Script>& script, Patience patience) {
  std::unique_lock lock(mutex_);
  const BackendReport& report = ensure_probed(patience);
  for (const std::string& limit : budget.required_names()) {
    if (report.limits.contains(limit)) continue;
    if (limit == "gpus") {
      throw Error(kRefused,
                  "it has no GPUs to give; take out `limits.gpus`, or use another backend");
    }
    throw Error(
        kRefused,
        fmt::format("it cannot enforce the limit `{0}`. Take that limit out, or run without it "
                    "by setting `allow_unenforced: [{0}]`",
                    limit));
  }
  const std::string isolation = report.isolation;
  prefer_fork &= traits_.enforcement.allows_templates;
  lock.unlock();

  const std::string id = random_hex(16);
  sandhost_sandbox_spec spec = budget.spec();
  spec.id = text(id);
  const Vintage now{revision(), std::chrono::system_clock::now()};
  Started started = script ? replay(spec, *script, patience) : Started();
  // A GPU's driver does not survive a fork.
  prefer_fork &= budget.gpus == 0;
  Template source;
  // A template that has died gets one replacement, and then the sandbox starts cold.
  for (int tries = 0; prefer_fork && !started.handle && tries < 2; ++tries) {
    source = current_template(source, now.revision, patience);
    if (!source.handle) break;
    try {
      started = create(spec, source.handle.get(), patience);
    } catch (const Error& error) {
      if (error.name() != kUnavailable) throw;
      log_(LogLevel::info, "backend {}: a fork failed: {}", backend_.name, error.what());
    }
  }
  if (!started.handle) started = create(spec, nullptr, patience);
  started.isolation = isolation;
  started.vintage = started.is_forked ? source.vintage : now;
  return started;
}

Engine::Started Engine::create(const sandhost_sandbox_spec& spec, sandhost_template* source,
                               Patience patience) {
  Call call(patience);
  sandhost_started out{.size = sizeof(sandhost_started), .stream_fd = -1};
  call.check(source ? forks_->fork(instance(), source, &spec, &call, &out)
                    : plugin_.create(instance(), &spec, &call, &out));
  Started started = adopt(out);
  started.is_forked = source != nullptr;
  return started;
}

Engine::Started Engine::replay(const sandhost_sandbox_spec& spec, const Script& script,
                               Patience patience) {
  Call call(patience);
  sandhost_started out{.size = sizeof(sandhost_started), .stream_fd = -1};
  const sandhost_script whole{sizeof whole, text(script.content),
                              static_cast<uint64_t>(script.timeout.count())};
  call.check(extension<sandhost_replay_extension>(SANDHOST_EXTENSION_REPLAY)
                 ->replay(instance(), &spec, &whole, &call, &out));
  Started started = adopt(out);
  started.is_replay = true;
  return started;
}

Engine::Started Engine::adopt(const sandhost_started& out) {
  return {.handle = std::make_shared<Handle>(*this, out.sandbox),
          .stream = Fd(out.stream_fd),
          .can_inspect = plugin_.inspect != nullptr};
}

Engine::Template Engine::current_template(const Template& failed, uint64_t revision,
                                          Patience patience) {
  const std::scoped_lock lock(template_mutex_);
  const bool is_stale = template_.vintage.revision < revision;
  if (template_.handle && template_.handle != failed.handle && !is_stale) return template_;
  // What made a template fail may have been mended by the change.
  if (is_stale) no_template_until_ = {};
  template_ = {nullptr,
               {std::max(revision, template_.vintage.revision), std::chrono::system_clock::now()}};
  const protocol::Language& python = backend_.languages.at("python");
  if (!forks_) forks_ = extension<sandhost_fork_extension>(SANDHOST_EXTENSION_FORK);
  if (!forks_ || Clock::now() < no_template_until_) return {};

  Strings arguments{"--template", python.command[0]};
  arguments.insert(arguments.end(), python.preload.begin(), python.preload.end());
  const Strings environment = to_environment(traits(patience).enforcement.env);
  const auto argument_texts = texts(arguments);
  const auto environment_texts = texts(environment);
  const sandhost_template_spec spec{sizeof spec, static_cast<uint32_t>(arguments.size()),
                                    argument_texts.data(), environment_texts.data(),
                                    static_cast<uint32_t>(environment.size())};
  Call call(patience);
  sandhost_template* made = nullptr;
  const sandhost_code code = forks_->create_template(instance(), &spec, &call, &made);
  try {
    call.check(code);
  } catch (const Error& error) {
    if (code == SANDHOST_INTERRUPTED) throw;
    log_(LogLevel::info, "backend {}: sandboxes will start cold, because the template failed: {}",
         backend_.name, error.what());
    no_template_until_ = Clock::now() + kTemplateRetryDelay;
    return {};
  }
  template_.handle.reset(
      made, [this](sandhost_template* old) { forks_->destroy_template(instance(), old); });
  return template_;
}

uint32_t Engine::Handle::out_of_memory_kills() {
  const std::scoped_lock lock(mutex_);
  Call call(engine_.fresh_patience());
  sandhost_sandbox_state state{.size = sizeof state};
  const bool answered = !destroyed_ && engine_.plugin_.inspect(engine_.instance(), sandbox_, &call,
                                                               &state) == SANDHOST_OK;
  return answered ? state.out_of_memory_kills : 0;
}

void Engine::Handle::destroy() noexcept {
  const std::scoped_lock lock(mutex_);
  if (std::exchange(destroyed_, true)) return;
  try {
    Call call(engine_.fresh_patience());
    call.check(engine_.plugin_.destroy(engine_.instance(), sandbox_, &call));
  } catch (const std::exception& error) {
    engine_.log_(LogLevel::error, "backend {}: a sandbox may be left over: {}",
                 engine_.backend_.name, error.what());
  }
}

}  // namespace sandhost::detail
