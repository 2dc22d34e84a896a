// Implements Config::load and Config::read, which fill a Config from its sources.
#include "config/config.hpp"

#include <algorithm>
#include <charconv>
#include <type_traits>
#include <utility>

#include "base/error_text.hpp"
#include "base/install_paths.hpp"
#include "config/compiled_languages.hpp"
#include "config/interpreted_languages.hpp"
#include "config/plugin_search.hpp"
#include "config/security.hpp"
#include "posix/process.hpp"

namespace sandhost::detail {
namespace {

using protocol::Driver;
using Languages = std::map<std::string, protocol::Language>;

// Each `read_value` copies a value that apply_schema has checked and normalised. If the key is
// absent, `target` keeps its value.
template <class Number>
  requires std::is_arithmetic_v<Number>
void read_value(const Node& node, Number& target) {
  std::from_chars(node.text.data(), node.text.data() + node.text.size(), target);
}
void read_value(const Node& node, Duration& target) {
  if (!node.is_null()) target = Duration(std::stoll(node.text));
}
void read_value(const Node& node, std::string& target) {
  if (!node.is_null()) target = node.text;
}
template <class T>
void read_value(const Node& node, std::optional<T>& target) {
  if (!node.is_null()) read_value(node, target.emplace());
}
void read_value(const Node& node, Strings& target) {
  if (!node.is_null()) target.clear();
  for (const Node& item : node.children) target.push_back(item.text);
}
void read_value(const Node& node, Dictionary& target) {
  for (const Node& item : node.children) target[item.key] = item.text;
}

// Reads the keys that can be written both at the top level and in a backend.
void read_inheritable(const Node& node, BackendConfig& backend, Duration max_timeout,
                      Faults& faults) {
  read_value(node["timeout"], backend.timeout);
  if (!node["timeout"].is_null() && backend.timeout > max_timeout) {
    faults.add(node["timeout"], "this is longer than max_timeout, " +
                                    describe_duration(max_timeout) + "; raise that too");
  }
  backend.timeout = std::min(backend.timeout, max_timeout);
  read_value(node["start_timeout"], backend.start_timeout);
  read_value(node["retry"]["attempts"], backend.retry.attempts);
  read_value(node["retry"]["backoff"], backend.retry.backoff);
  read_value(node["retry"]["max_backoff"], backend.retry.max_backoff);
  const Node& limits = node["limits"];
  read_value(limits["memory"], backend.limits.memory);
  read_value(limits["cpus"], backend.limits.cpus);
  read_value(limits["processes"], backend.limits.processes);
  read_value(limits["disk"], backend.limits.disk);
  read_value(limits["output"], backend.limits.output);
  read_value(limits["gpus"], backend.limits.gpus);
  read_value(limits["cpu_time"], backend.limits.cpu_time);
  read_value(node["allow_unenforced"], backend.allow_unenforced);
  read_value(node["env"], backend.env);
  for (const Node& entry : node["env"].children) {
    if (const std::string fault = variable_error(entry.key, entry.text); !fault.empty()) {
      faults.add(entry, fault);
    }
  }
}

// Returns the built-in languages, changed and extended by the config.
Languages read_languages(const Node& configured, Faults& faults) {
  Languages languages;
  for (const auto& kind : {interpreted_languages(), compiled_languages()}) {
    for (const protocol::Language& each : kind) languages[each.name] = each;
  }
  for (const Node& node : configured.children) {
    // The name stays known, so that a route for this language is not blamed too.
    if (node.has_discarded()) {
      languages.try_emplace(node.key);
      continue;
    }
    protocol::Language& language =
        languages.try_emplace(node.key, protocol::Language{node.key, {}, "main"}).first->second;
    Strings& command = language.command;
    read_value(node["command"], command);
    read_value(node["file"], language.file);
    // The user's command takes the place of all the built-in steps.
    language.build.clear();
    language.package.clear();
    language.takes_any_name = false;
    read_value(node["build"], language.build);
    if (!node["build"].is_null() && (language.build.empty() || language.build[0].empty())) {
      faults.add(node["build"], "this needs at least a program");
    }
    if (command.empty() || command[0].empty()) {
      faults.add(node["command"], "this needs at least a program");
      command = {node.key};
    }
    if (language.file.find('/') != std::string::npos ||
        language.file.find_first_not_of('.') == std::string::npos) {
      faults.add(node["file"], "this must be a plain file name, such as main.rb");
    }
    const auto names_file = [](const std::string& word) {
      return word.find("{file}") != std::string::npos;
    };
    Strings& first_step = language.build.empty() ? command : language.build;
    if (std::ranges::none_of(first_step, names_file)) first_step.emplace_back("{file}");
    if (!fits_driver(language)) language.driver = Driver::none;
  }
  return languages;
}

// Reads one backend. `backend` comes in holding the values that it inherits from the top level.
BackendConfig read_backend(const Node& node, BackendConfig backend, const Node& default_options,
                           Duration max_timeout, Faults& faults) {
  backend.name = backend.plugin = node.key;
  read_value(node["plugin"], backend.plugin);
  read_value(node["pool"], backend.pool);
  read_value(node["memory_budget"], backend.memory_budget);
  read_value(node["template_budget"], backend.template_budget);
  read_value(node["fallback"], backend.fallback);
  backend.images = node["images"];
  read_inheritable(node, backend, max_timeout, faults);
  backend.origin = node["plugin"].source ? node["plugin"] : node;
  backend.options = Node{.kind = Node::Shape::map,
                         .path = node.path + ".options",
                         .source = node.source,
                         .line = node.line};
  backend.options.override_with(default_options[backend.plugin]);
  backend.options.override_with(node["options"]);

  protocol::Language& python = backend.languages.at("python");
  // An interpreter under `languages` wins over the caller's default for the `python` option, but
  // not over the backend's own `python` option.
  if (!node["options"]["python"].is_null() || python.command[0] == "python3") {
    read_value(backend.options["python"], python.command[0]);
  }
  read_value(backend.options["preload"], python.preload);
  for (const Node& module : backend.options["preload"].children) {
    if (module.text.empty() || module.text.find_first_of(" \t\n,/") != std::string::npos) {
      faults.add(module, quote(module.text) + " is not the name of one module");
    }
  }
  return backend;
}

void read_backends(const ConfigSources& sources, Config& config, Faults& faults) {
  const Node& root = sources.root;
  BackendConfig inherited;
  read_inheritable(root, inherited, config.max_timeout, faults);
  inherited.languages = read_languages(root["languages"], faults);
  std::vector<Node> backends = root["backends"].children;
  for (const std::string& name : plugin_names()) {
    backends.push_back({.key = name, .path = "backends." + name});
  }
  for (const Node& node : backends) {
    config.backends.try_emplace(node.key, read_backend(node, inherited, sources.default_options,
                                                       config.max_timeout, faults));
  }
  if (config.backends.empty()) {
    throw Error(
        ErrorCode::bad_config,
        "there are no plugins in " + bundled_plugin_folder().string() + "; install sandhost again");
  }
}

// Rejects any value under `node` that the schema marks as a backend's name, and that names none.
void check_backend_names(const Node& node, const Config& config, Faults& faults) {
  if (node.format == "backend" && !config.backends.contains(node.text)) {
    faults.add(node, "there is no backend " + quote(node.text) + "; " +
                         suggest(node.text, keys_of(config.backends)));
  }
  for (const Node& child : node.children) check_backend_names(child, config, faults);
}

void check_fallbacks(const Node& backends, Faults& faults) {
  for (const Node& backend : backends.children) {
    for (const Node& fallback : backend["fallback"].children) {
      if (fallback.text == backend.key)
        faults.add(fallback, "a backend cannot fall back to itself");
    }
  }
}

void read_tool_folders(const Node& list, Strings& names, Faults& faults) {
  for (const Node& item : list.children) {
    if (item.text.empty() || item.text.find_first_of("/*") != std::string::npos) {
      faults.add(item, "give the whole name of a folder, such as node_modules, with no '/' or '*'");
    }
  }
  read_value(list, names);
}

std::string default_store() {
  const std::string xdg = get_env("XDG_STATE_HOME");
  const std::string home = get_env("HOME");
  if (xdg.starts_with('/')) return xdg + "/sandhost/sessions";
  return home.starts_with('/') ? home + "/.local/state/sandhost/sessions" : "";
}

void read_session_settings(const Node& node, Config& config) {
  auto& sessions = config.sessions;
  read_value(node["idle_timeout"], sessions.idle_timeout);
  read_value(node["max_lifetime"], sessions.max_lifetime);
  read_value(node["max_open"], sessions.max_open);
  sessions.sleeps_when_idle = node["when_idle"].text != "end";
  sessions.store = default_store();
  read_value(node["store"], sessions.store);
  read_value(node["retention"], sessions.retention);
  read_value(node["save_interval"], sessions.save_interval);
  read_value(node["max_size"], sessions.max_size);
}

void read_host_settings(const Node& root, Config& config, Faults& faults) {
  read_value(root["max_timeout"], config.max_timeout);
  if (root["max_timeout"].is_discarded) config.max_timeout = Duration::max();
  read_value(root["lease"], config.lease);
  read_tool_folders(root["tool_folders"], config.tool_folders, faults);
  read_value(root["pause"]["after"], config.pause.after);
  read_value(root["pause"]["duration"], config.pause.duration);
  read_value(root["queue"]["concurrency"], config.queue.concurrency);
  read_value(root["queue"]["size"], config.queue.size);
  config.queue.timeout = std::max<Duration>(config.max_timeout, 60s);
  read_value(root["queue"]["timeout"], config.queue.timeout);
  read_value(root["queue"]["timeout"], config.sessions.handover_timeout);
  read_value(root["buffer_budget"], config.buffer_budget);
  read_session_settings(root["sessions"], config);
  read_value(root["plugin_paths"], config.plugin_paths);
  const Strings levels{"debug", "info", "warning", "error"};
  if (const auto level = std::ranges::find(levels, root["log_level"].text); level != levels.end()) {
    config.log_level = static_cast<LogLevel>(level - levels.begin());
  }
}

// Returns the language that `node` names, allowing for aliases.
std::string read_language_name(const Node& node, const Config& config, Faults& faults) {
  try {
    return config.language(node.text);
  } catch (const Error& error) {
    faults.add(node, error.what());
    return node.text;
  }
}

void read_warm_languages(const Node& root, Config& config, Faults& faults) {
  for (auto& [name, backend] : config.backends) {
    for (const Node* node : {&root["warm_language"], &root["backends"][name]["warm_language"]}) {
      if (!node->is_null()) backend.warm_language = read_language_name(*node, config, faults);
    }
  }
}

std::vector<Route> read_routes(const Node& routes, const Config& config, Faults& faults) {
  std::vector<Route> all;
  for (const Node& node : routes.children) {
    Route& route = all.emplace_back(Route{.backend = node["backend"].text});
    read_value(node["when"]["labels"], route.labels);
    const Node& language = node["when"]["language"];
    if (!language.is_null()) route.language = read_language_name(language, config, faults);
  }
  return all;
}

}  // namespace

Config Config::load(const HostOptions& options) {
  Faults faults;
  Config config = read(ConfigSources::read(options, faults), faults);
  faults.throw_if_any();
  return config;
}

Config Config::read(const ConfigSources& sources, Faults& faults) {
  const Node& root = sources.root;
  Config config{.json = sources.json,
                .default_backend = sources.default_backend,
                .is_backend_forced = sources.is_backend_forced};
  read_host_settings(root, config, faults);
  read_backends(sources, config, faults);
  read_security(root, config, faults);
  check_backend_names(root, config, faults);
  check_fallbacks(root["backends"], faults);
  // This throws if the caller named no real backend.
  if (config.is_backend_forced) config.backend(config.default_backend);
  read_warm_languages(root, config, faults);
  config.routes = read_routes(root["routes"], config, faults);
  if (config.is_backend_forced) config.routes.clear();
  return config;
}

}  // namespace sandhost::detail
