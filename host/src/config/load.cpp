// Implements Config::load: finds the config's file, lays the caller's settings over it, and fills a
// Config from the result.
#include "config/config.hpp"

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <type_traits>
#include <utility>

#include "base/error_text.hpp"
#include "base/install_paths.hpp"
#include "base/json.hpp"
#include "config/compiled_languages.hpp"
#include "config/interpreted_languages.hpp"
#include "config/plugin_search.hpp"
#include "config/security.hpp"
#include "config_schema.hpp"
#include "document/schema.hpp"
#include "posix/process.hpp"

namespace sandhost::detail {
namespace {

namespace fs = std::filesystem;
using protocol::Driver;
using Languages = std::map<std::string, protocol::Language>;

// Returns the file to use if the caller names none, or an empty string if there is no such file.
std::string default_config_file() {
  if (std::string named = get_env("SANDHOST_CONFIG"); !named.empty()) return named;
  const std::string xdg = get_env("XDG_CONFIG_HOME");
  const fs::path folder =
      fs::path(xdg.starts_with('/') ? xdg : get_env("HOME") + "/.config") / "sandhost";
  for (const char* name : {"config.yaml", "config.yml", "config.json"}) {
    if (std::error_code ignored; fs::exists(folder / name, ignored)) return folder / name;
  }
  return {};
}

// Parses settings that the caller gave as text. `name` is what errors call them.
Node parse_inline(const std::string& text, const char* name) {
  std::error_code ignored;
  return text.empty() ? Node()
                      : parse_document(text, {name, fs::current_path(ignored),
                                              text.find('\n') != std::string::npos});
}

// Each `read` copies a value that apply_schema has checked and normalised. If the key is absent,
// `target` keeps its value.
template <class Number>
  requires std::is_arithmetic_v<Number>
void read(const Node& node, Number& target) {
  std::from_chars(node.text.data(), node.text.data() + node.text.size(), target);
}
void read(const Node& node, Duration& target) {
  if (!node.is_null()) target = Duration(std::stoll(node.text));
}
void read(const Node& node, std::string& target) {
  if (!node.is_null()) target = node.text;
}
template <class T>
void read(const Node& node, std::optional<T>& target) {
  if (!node.is_null()) read(node, target.emplace());
}
void read(const Node& node, Strings& target) {
  if (!node.is_null()) target.clear();
  for (const Node& item : node.children) target.push_back(item.text);
}
void read(const Node& node, Dictionary& target) {
  for (const Node& item : node.children) target[item.key] = item.text;
}

// Reads the keys that can be written both at the top level and in a backend.
void read_inheritable(const Node& node, BackendConfig& backend, Duration max_timeout) {
  read(node["timeout"], backend.timeout);
  if (!node["timeout"].is_null() && backend.timeout > max_timeout) {
    node["timeout"].reject("this is longer than max_timeout, " + describe_duration(max_timeout) +
                           "; raise that too");
  }
  backend.timeout = std::min(backend.timeout, max_timeout);
  read(node["start_timeout"], backend.start_timeout);
  read(node["retry"]["attempts"], backend.retry.attempts);
  read(node["retry"]["backoff"], backend.retry.backoff);
  read(node["retry"]["max_backoff"], backend.retry.max_backoff);
  const Node& limits = node["limits"];
  read(limits["memory"], backend.limits.memory);
  read(limits["cpus"], backend.limits.cpus);
  read(limits["processes"], backend.limits.processes);
  read(limits["disk"], backend.limits.disk);
  read(limits["output"], backend.limits.output);
  read(limits["gpus"], backend.limits.gpus);
  read(limits["cpu_time"], backend.limits.cpu_time);
  read(node["allow_unenforced"], backend.allow_unenforced);
  read(node["env"], backend.env);
  for (const Node& entry : node["env"].children) {
    if (const std::string fault = variable_error(entry.key, entry.text); !fault.empty()) {
      entry.reject(fault);
    }
  }
}

// Returns the built-in languages, changed and extended by the config.
Languages read_languages(const Node& configured) {
  Languages languages;
  for (const auto& kind : {interpreted_languages(), compiled_languages()}) {
    for (const protocol::Language& each : kind) languages[each.name] = each;
  }
  for (const Node& node : configured.children) {
    protocol::Language& language =
        languages.try_emplace(node.key, protocol::Language{node.key, {}, "main"}).first->second;
    Strings& command = language.command;
    read(node["command"], command);
    read(node["file"], language.file);
    // The user's command takes the place of all the built-in steps.
    language.build.clear();
    language.package.clear();
    language.takes_any_name = false;
    read(node["build"], language.build);
    if (!node["build"].is_null() && (language.build.empty() || language.build[0].empty())) {
      node["build"].reject("this needs at least a program");
    }
    if (command.empty() || command[0].empty()) {
      node["command"].reject("this needs at least a program");
    }
    if (language.file.find('/') != std::string::npos ||
        language.file.find_first_not_of('.') == std::string::npos) {
      node["file"].reject("this must be a plain file name, such as main.rb");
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
                           Duration max_timeout) {
  backend.name = backend.plugin = node.key;
  read(node["plugin"], backend.plugin);
  read(node["pool"], backend.pool);
  read(node["memory_budget"], backend.memory_budget);
  read(node["fallback"], backend.fallback);
  read_inheritable(node, backend, max_timeout);
  backend.origin = node["plugin"].is_null() ? node : node["plugin"];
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
    read(backend.options["python"], python.command[0]);
  }
  read(backend.options["preload"], python.preload);
  for (const Node& module : backend.options["preload"].children) {
    if (module.text.empty() || module.text.find_first_of(" \t\n,/") != std::string::npos) {
      module.reject(quote(module.text) + " is not the name of one module");
    }
  }
  return backend;
}

// Rejects any value under `node` that the schema marks as a backend's name, and that names none.
void check_backend_names(const Node& node, const Config& config) {
  if (node.format == "backend" && !config.backends.contains(node.text)) {
    node.reject("there is no backend " + quote(node.text) + "; " +
                suggest(node.text, keys_of(config.backends)));
  }
  for (const Node& child : node.children) check_backend_names(child, config);
}

void check_fallbacks(const Node& backends) {
  for (const Node& backend : backends.children) {
    for (const Node& fallback : backend["fallback"].children) {
      if (fallback.text == backend.key) fallback.reject("a backend cannot fall back to itself");
    }
  }
}

void read_tool_folders(const Node& list, Strings& names) {
  for (const Node& item : list.children) {
    if (item.text.empty() || item.text.find_first_of("/*") != std::string::npos) {
      item.reject("give the whole name of a folder, such as node_modules, with no '/' or '*'");
    }
  }
  read(list, names);
}

std::string default_store() {
  const std::string xdg = get_env("XDG_STATE_HOME");
  const std::string home = get_env("HOME");
  if (xdg.starts_with('/')) return xdg + "/sandhost/sessions";
  return home.starts_with('/') ? home + "/.local/state/sandhost/sessions" : "";
}

void read_session_settings(const Node& node, Config& config) {
  auto& sessions = config.sessions;
  read(node["idle_timeout"], sessions.idle_timeout);
  read(node["max_lifetime"], sessions.max_lifetime);
  read(node["max_open"], sessions.max_open);
  sessions.sleeps_when_idle = node["when_idle"].text != "end";
  sessions.store = default_store();
  read(node["store"], sessions.store);
  read(node["retention"], sessions.retention);
  read(node["save_interval"], sessions.save_interval);
  read(node["max_size"], sessions.max_size);
}

void read_host_settings(const Node& root, Config& config) {
  read(root["max_timeout"], config.max_timeout);
  read(root["lease"], config.lease);
  read_tool_folders(root["tool_folders"], config.tool_folders);
  read(root["pause"]["after"], config.pause.after);
  read(root["pause"]["duration"], config.pause.duration);
  read(root["queue"]["concurrency"], config.queue.concurrency);
  read(root["queue"]["size"], config.queue.size);
  config.queue.timeout = std::max<Duration>(config.max_timeout, 60s);
  read(root["queue"]["timeout"], config.queue.timeout);
  read(root["queue"]["timeout"], config.sessions.handover_timeout);
  read(root["buffer_budget"], config.buffer_budget);
  read_session_settings(root["sessions"], config);
  read(root["plugin_paths"], config.plugin_paths);
  const Strings levels{"debug", "info", "warning", "error"};
  if (const auto level = std::ranges::find(levels, root["log_level"].text); level != levels.end()) {
    config.log_level = static_cast<LogLevel>(level - levels.begin());
  }
}

std::string choose_default_backend(const Node& root, const std::string& asked) {
  if (!asked.empty()) return asked;
  if (!root["default_backend"].is_null()) return root["default_backend"].text;
  const Node& written = root["backends"];
  if (written.children.size() == 1) return written.children[0].key;
  if (written.children.size() > 1 &&
      std::ranges::count(written.children, SANDHOST_DEFAULT_BACKEND, &Node::key) == 0) {
    written.reject("say which of these is the `default_backend`");
  }
  return SANDHOST_DEFAULT_BACKEND;
}

// Returns a map whose only entry is `key`, with `node` as its value.
Node wrap_in_map(const std::string& key, Node node) {
  Node parent{.kind = Node::Shape::map, .source = node.source};
  node.key = key;
  parent.children.push_back(std::move(node));
  return parent;
}

// Checks `layer`, and lays it over both forms of the config so far.
void add_layer(Node& root, Node layer, std::string& json) {
  if (!layer.is_null()) json = merge_json(json, apply_schema(layer, kConfigSchema));
  root.override_with(layer);
}

// Returns the language that `node` names, allowing for aliases.
std::string read_language_name(const Node& node, const Config& config) {
  try {
    return config.language(node.text);
  } catch (const Error& error) {
    node.reject(error.what());
  }
}

void read_warm_languages(const Node& root, Config& config) {
  for (auto& [name, backend] : config.backends) {
    for (const Node* node : {&root["warm_language"], &root["backends"][name]["warm_language"]}) {
      if (!node->is_null()) backend.warm_language = read_language_name(*node, config);
    }
  }
}

std::vector<Route> read_routes(const Node& routes, const Config& config) {
  std::vector<Route> all;
  for (const Node& node : routes.children) {
    Route& route = all.emplace_back(Route{.backend = node["backend"].text});
    read(node["when"]["labels"], route.labels);
    const Node& language = node["when"]["language"];
    if (!language.is_null()) route.language = read_language_name(language, config);
  }
  return all;
}

}  // namespace

Config Config::load(const HostOptions& options) {
  Config config;
  Node root;
  const std::string file =
      options.config_file.empty() ? default_config_file() : options.config_file;
  if (!file.empty()) add_layer(root, load_document(file), config.json);
  add_layer(root, parse_inline(options.config, "the settings given"), config.json);
  if (!options.policy.empty()) {
    const Node given{.kind = Node::Shape::scalar,
                     .text = options.policy,
                     .source = parse_inline("{}", "the policy given").source};
    add_layer(root, wrap_in_map("policy", given), config.json);
  }
  config.default_backend = choose_default_backend(root, options.backend);
  if (!options.options.empty()) {
    Node given = parse_inline(options.options, "the options given");
    add_layer(root,
              wrap_in_map("backends", wrap_in_map(config.default_backend,
                                                  wrap_in_map("options", std::move(given)))),
              config.json);
  }

  read_host_settings(root, config);
  BackendConfig inherited;
  read_inheritable(root, inherited, config.max_timeout);
  inherited.languages = read_languages(root["languages"]);
  const Node default_options = parse_inline(options.default_options, "the default options");
  std::vector<Node> backends = root["backends"].children;
  for (const std::string& name : plugin_names()) {
    backends.push_back({.key = name, .path = "backends." + name});
  }
  for (const Node& node : backends) {
    config.backends.try_emplace(node.key,
                                read_backend(node, inherited, default_options, config.max_timeout));
  }
  if (config.backends.empty()) {
    throw Error(
        ErrorCode::bad_config,
        "there are no plugins in " + bundled_plugin_folder().string() + "; install sandhost again");
  }
  read_security(root, config);
  check_backend_names(root, config);
  check_fallbacks(root["backends"]);
  config.backend(config.default_backend);  // This throws if the caller named no real backend.
  read_warm_languages(root, config);
  config.routes = read_routes(root["routes"], config);
  // A backend that the caller chose for the whole host takes precedence over the routes.
  config.is_backend_forced = !options.backend.empty();
  if (config.is_backend_forced) config.routes.clear();
  return config;
}

}  // namespace sandhost::detail
