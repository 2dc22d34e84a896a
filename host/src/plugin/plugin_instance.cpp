#include "plugin/plugin_instance.hpp"

#include <sandhost/guest.h>
#include <sandhost/plugin.hpp>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>

#include "base/error_text.hpp"
#include "base/install_paths.hpp"
#include "base/json.hpp"
#include "base/random.hpp"
#include "plugin/guest_installer.hpp"
#include "plugin/loader.hpp"
#include "plugin/plugin_call.hpp"

namespace sandhost::detail {
namespace {

using plugin::text;
using plugin::view;

constexpr Duration kTemplateRetryDelay = 30s;

// Collects what `probe` reports.
struct ProbeCollector : sandhost_report {
  ProbeCollector()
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
              static_cast<ProbeCollector*>(self)->traits = {.memory_budget = total_bytes,
                                                            .memory_overhead = overhead_bytes};
            }} {}
  static BackendReport& of(sandhost_report* self) {
    return static_cast<ProbeCollector*>(self)->found;
  }
  BackendReport found;
  BackendTraits traits;
};

// Collects the names of what `collect` removes.
struct SweepCollector : sandhost_sweep {
  SweepCollector(bool is_dry_run, Strings& into)
      : sandhost_sweep{sizeof(sandhost_sweep), is_dry_run,
                       [](sandhost_sweep* self, sandhost_text what) {
                         static_cast<SweepCollector*>(self)->names.emplace_back(view(what));
                       }},
        names(into) {}
  Strings& names;
};

struct OpenArguments : sandhost_backend_config {
  Dictionary options;
};

// Flattens `options` into the names that sandhost_backend_config.option takes, such as "mounts/0".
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

// The default language comes first. Where two installations have a program of the same name, the
// folder of its interpreter should win.
Strings programs_of(const BackendConfig& backend, const Config& config) {
  Strings programs{backend.languages.at(config.language({})).command[0]};
  for (const auto& [name, language] : backend.languages) {
    const std::string& program = (language.build.empty() ? language.command : language.build)[0];
    for (const std::string& each : {program, language.command[0]}) {
      if (!each.starts_with("{build}") && std::ranges::count(programs, each) == 0)
        programs.push_back(each);
    }
  }
  return programs;
}

}  // namespace

PluginInstance::PluginInstance(std::shared_ptr<const Config> config, const BackendConfig& backend,
                               Log log)
    : config_(std::move(config)),
      backend_(backend),
      log_(std::move(log)),
      services_{{sizeof(sandhost_services), SANDHOST_ABI_MINOR,
                 [](const sandhost_services* self, int32_t level, sandhost_text message) {
                   const PluginInstance& owner = *static_cast<const HostServices*>(self)->owner;
                   owner.log_(static_cast<LogLevel>(std::clamp(level, 0, 3)), "backend {}: {}",
                              owner.backend_.name, view(message));
                 },
                 [](const sandhost_services*, sandhost_text) -> const void* { return nullptr; }},
                this} {}

PluginInstance::~PluginInstance() {
  if (opened_) table_.close(opened_backend());
}

// Every call into an opened plugin gets its first argument here, so this one assertion covers them.
sandhost_backend* PluginInstance::opened_backend() const {
  assert_not_on_loop();
  return opened_.value_or(nullptr);
}

CallDeadline PluginInstance::teardown_deadline() const {
  return {Clock::now() + backend_.start_timeout, never_cancelled_.fd()};
}

void PluginInstance::open(CallDeadline deadline) {
  LoadedPlugin plugin;
  std::string json;
  try {
    plugin = load_plugin_of(backend_, *config_);
    json = check_options(backend_, plugin);
  } catch (const Error& error) {
    throw Error(ErrorCode::misconfigured, error.what());
  }
  const Strings programs = programs_of(backend_, *config_);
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
       .policy_json = text(backend_.policy ? backend_.policy->json.c_str() : "")}};
  index_options(parse_json(json), "", arguments.options);
  PluginCall call(deadline);
  sandhost_backend* instance = nullptr;
  call.check(plugin.table.open(&services_, &arguments, &call, &instance));
  table_ = plugin.table;
  opened_ = instance;
}

template <class Table>
const Table* PluginInstance::extension(std::string_view name) const {
  return static_cast<const Table*>(table_.extension ? table_.extension(opened_backend(), text(name))
                                                    : nullptr);
}

const BackendReport& PluginInstance::ensure_probed(CallDeadline deadline) {
  if (report_) return *report_;
  if (!opened_) open(deadline);
  PluginCall call(deadline);
  ProbeCollector report;
  call.check(table_.probe(opened_backend(), &call, &report));
  if (report.found.isolation.empty()) {
    throw Error(ErrorCode::misconfigured, "the plugin's probe did not name its isolation");
  }
  traits_ = report.traits;
  traits_.memory_budget = backend_.memory_budget.value_or(traits_.memory_budget);
  if (traits_.memory_budget)
    report.found.notes.push_back("its memory budget is " + describe_size(traits_.memory_budget));
  const auto* forks = extension<sandhost_fork_extension>(SANDHOST_EXTENSION_FORK);
  if (forks) forks_ = forks;
  traits_.forks = forks != nullptr;
  traits_.templates_persist = forks && forks->templates_persist;
  changes_ = extension<sandhost_changes_extension>(SANDHOST_EXTENSION_CHANGES);
  resumes_ = extension<sandhost_resume_extension>(SANDHOST_EXTENSION_RESUME);
  const auto* execs = extension<sandhost_exec_extension>(SANDHOST_EXTENSION_EXEC);
  if (execs && (!execs->exec || !execs->upload)) {
    throw Error(ErrorCode::misconfigured,
                "the plugin's " SANDHOST_EXTENSION_EXEC " table needs both exec and upload");
  }
  if (execs) execs_ = execs;
  if (execs) std::erase(report.found.abilities, SANDHOST_ABILITY_HIDDEN_GUEST);
  if (resumes_ || execs) report.found.abilities.emplace_back(SANDHOST_ABILITY_RESUMABLE);
  if (const auto* replays = extension<sandhost_replay_extension>(SANDHOST_EXTENSION_REPLAY)) {
    traits_.max_script_bytes = replays->max_script_bytes(opened_backend());
  } else {
    report.found.abilities.insert(report.found.abilities.begin(),
                                  {SANDHOST_ABILITY_SESSIONS, SANDHOST_ABILITY_LIVE_INPUT});
  }
  const Strings& abilities = report.found.abilities;
  traits_.uses_host_cpus = std::ranges::count(abilities, SANDHOST_ABILITY_HOST_CPUS) > 0;
  traits_.hides_guest = std::ranges::count(abilities, SANDHOST_ABILITY_HIDDEN_GUEST) > 0;
  traits_.enforcement = Enforcement::plan(backend_, report.found);
  return report_.emplace(std::move(report.found));
}

BackendReport PluginInstance::probe(CallDeadline deadline) {
  const std::scoped_lock lock(mutex_);
  report_.reset();
  return ensure_probed(deadline);
}

BackendTraits PluginInstance::traits(CallDeadline deadline) {
  const std::scoped_lock lock(mutex_);
  ensure_probed(deadline);
  return traits_;
}

Strings PluginInstance::extensions() const {
  Strings names{SANDHOST_EXTENSION_FORK, SANDHOST_EXTENSION_REPLAY, SANDHOST_EXTENSION_RESUME,
                SANDHOST_EXTENSION_EXEC, SANDHOST_EXTENSION_GC,     SANDHOST_EXTENSION_CHANGES};
  std::erase_if(names, [this](const std::string& name) { return !extension<void>(name); });
  return names;
}

void PluginInstance::collect_garbage(bool dry_run, Strings& removed, CallDeadline deadline) {
  traits(deadline);
  const auto* gc = extension<sandhost_gc_extension>(SANDHOST_EXTENSION_GC);
  PluginCall call(deadline);
  SweepCollector removals(dry_run, removed);
  if (gc) call.check(gc->collect(opened_backend(), &removals, &call));
}

uint64_t PluginInstance::quick_revision() const {
  const sandhost_changes_extension* changes = changes_;
  return changes ? changes->quick_revision(opened_.value_or(nullptr)) : 0;
}

uint64_t PluginInstance::revision() const {
  const sandhost_changes_extension* changes = changes_;
  return changes ? changes->revision(opened_backend()) : 0;
}

void PluginInstance::watch(const Strings& loaded_files, const StartStamp& stamp) const {
  const sandhost_changes_extension* changes = changes_;
  if (!changes || !changes->watch) return;
  const std::vector<sandhost_text> paths = texts(loaded_files);
  const std::chrono::nanoseconds since = stamp.time.time_since_epoch();
  const sandhost_loaded_files loaded{sizeof loaded, static_cast<uint32_t>(paths.size()),
                                     paths.data(), stamp.revision,
                                     static_cast<uint64_t>(since.count())};
  changes->watch(opened_backend(), &loaded);
}

// Returns the name of the backend's isolation.
std::string PluginInstance::check_limits(const ResolvedLimits& limits, CallDeadline deadline) {
  const std::scoped_lock lock(mutex_);
  const BackendReport& report = ensure_probed(deadline);
  for (const std::string& limit : limits.required_names()) {
    if (report.limits.contains(limit)) continue;
    if (limit == "gpus") {
      throw Error(ErrorCode::refused,
                  "it has no GPUs to give; take out `limits.gpus`, or use another backend");
    }
    throw Error(
        ErrorCode::refused,
        fmt::format("it cannot enforce the limit `{0}`. Take that limit out, or run without it "
                    "by setting `allow_unenforced: [{0}]`",
                    limit));
  }
  return report.isolation;
}

StartedSandbox PluginInstance::start(const ResolvedLimits& limits, TemplateSlot* slot,
                                     CallDeadline deadline) {
  std::string isolation = check_limits(limits, deadline);
  const std::string id = random_hex(16);
  sandhost_sandbox_spec spec = limits.spec();
  spec.id = text(id);
  const StartStamp now{revision(), std::chrono::system_clock::now()};
  std::optional<StartedSandbox> forked;
  if (slot) forked = try_fork(*slot, spec, now.revision, deadline);
  if (!forked && slot && slot->spec.is_required)
    throw Error(ErrorCode::unavailable, "its template is not available");
  StartedSandbox started = forked ? std::move(*forked) : create(spec, nullptr, deadline);
  started.isolation = std::move(isolation);
  if (!started.is_forked) started.stamp = now;
  return started;
}

// A template that has died is replaced once. After that the caller starts the sandbox cold.
std::optional<StartedSandbox> PluginInstance::try_fork(TemplateSlot& slot,
                                                       const sandhost_sandbox_spec& spec,
                                                       uint64_t revision, CallDeadline deadline) {
  ForkTemplate source;
  for (int tries = 0; tries < 2; ++tries) {
    source = current_template(slot, source, revision, deadline);
    if (!source.handle) break;
    try {
      StartedSandbox started = create(spec, source.handle.get(), deadline);
      started.is_forked = true;
      started.stamp = source.stamp;
      return started;
    } catch (const Error& error) {
      if (error.code() != ErrorCode::unavailable) throw;
      log_(LogLevel::info, "backend {}: a fork failed: {}", backend_.name, error.what());
    }
  }
  return std::nullopt;
}

StartedSandbox PluginInstance::create(const sandhost_sandbox_spec& spec, sandhost_template* source,
                                      CallDeadline deadline) {
  PluginCall call(deadline);
  sandhost_started made{.size = sizeof(sandhost_started), .stream_fd = -1};
  call.check(source ? forks_.load()->fork(opened_backend(), source, &spec, &call, &made)
                    : table_.create(opened_backend(), &spec, &call, &made));
  StartedSandbox started = adopt(made);
  if (execs_) {
    started.commands = started.handle->plan_commands(deadline);
    install_guest(*started.handle, *started.commands, deadline);
  } else if (!started.stream) {
    throw Error(ErrorCode::misconfigured,
                "the plugin made a sandbox with no stream; it must return one, or offer the "
                "extension " SANDHOST_EXTENSION_EXEC);
  }
  return started;
}

StartedSandbox PluginInstance::replay(const ResolvedLimits& limits, const ReplayScript& script,
                                      CallDeadline deadline) {
  std::string isolation = check_limits(limits, deadline);
  const std::string id = random_hex(16);
  sandhost_sandbox_spec spec = limits.spec();
  spec.id = text(id);
  PluginCall call(deadline);
  sandhost_started made{.size = sizeof(sandhost_started), .stream_fd = -1};
  const sandhost_script whole{sizeof whole, text(script.content),
                              static_cast<uint64_t>(script.timeout.count())};
  call.check(extension<sandhost_replay_extension>(SANDHOST_EXTENSION_REPLAY)
                 ->replay(opened_backend(), &spec, &whole, &call, &made));
  StartedSandbox started = adopt(made);
  started.isolation = std::move(isolation);
  return started;
}

StartedSandbox PluginInstance::adopt(const sandhost_started& made) {
  return {.handle = std::make_shared<SandboxHandle>(shared_from_this(), made.sandbox),
          .stream = Fd(made.stream_fd),
          .can_inspect = table_.inspect != nullptr,
          .can_resume = resumes_ != nullptr};
}

// Returns a template that is of `revision` and is not `failed`, or an empty one if none can be
// made.
ForkTemplate PluginInstance::current_template(TemplateSlot& slot, const ForkTemplate& failed,
                                              uint64_t revision, CallDeadline deadline) {
  auto& [wanted, mutex, current, unavailable_until, is_closed] = slot;
  const std::scoped_lock lock(mutex);
  const bool is_stale = current.stamp.revision < revision;
  if (current.handle && current.handle != failed.handle && !is_stale) return current;
  // The change may have mended whatever made the last template fail.
  if (is_stale) unavailable_until = {};
  current = {nullptr,
             {std::max(revision, current.stamp.revision), std::chrono::system_clock::now()}};
  const protocol::Language& language = backend_.languages.at(backend_.warm_language);
  const sandhost_fork_extension* forks = forks_;
  if (!forks || is_closed || Clock::now() < unavailable_until) return {};

  Strings arguments{SANDHOST_GUEST_TEMPLATE, language.command[0]};
  arguments.insert(arguments.end(), wanted.modules.begin(), wanted.modules.end());
  const Strings environment = to_environment(traits(deadline).enforcement.env);
  const auto argument_texts = texts(arguments);
  const auto environment_texts = texts(environment);
  const sandhost_template_spec spec{sizeof spec,
                                    static_cast<uint32_t>(arguments.size()),
                                    argument_texts.data(),
                                    environment_texts.data(),
                                    static_cast<uint32_t>(environment.size()),
                                    wanted.millicpus,
                                    wanted.memory_bytes};
  PluginCall call(deadline);
  sandhost_template* made = nullptr;
  const sandhost_code code = forks->create_template(opened_backend(), &spec, &call, &made);
  try {
    call.check(code);
  } catch (const Error& error) {
    if (code == SANDHOST_INTERRUPTED) throw;
    unavailable_until = Clock::now() + kTemplateRetryDelay;
    if (wanted.is_required) throw;
    log_(LogLevel::info, "backend {}: sandboxes will start cold, because the template failed: {}",
         backend_.name, error.what());
    return {};
  }
  current.handle.reset(made, [self = shared_from_this(), forks](sandhost_template* old) {
    forks->destroy_template(self->opened_backend(), old);
  });
  return current;
}

void PluginInstance::close_template(TemplateSlot& slot) {
  const std::scoped_lock lock(slot.mutex);
  slot.is_closed = true;
  slot.current = {};
}

}  // namespace sandhost::detail
