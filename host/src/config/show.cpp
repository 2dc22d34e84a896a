#include "config/show.hpp"

#include <fmt/core.h>
#include <yaml-cpp/yaml.h>

#include <boost/algorithm/string/replace.hpp>

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>
#include <vector>

#include "config/limits.hpp"
#include "config/variables.hpp"

namespace sandhost::detail {
namespace {

constexpr std::string_view kMask = "***";

// Returns whether a plugin's option of this name is likely to hold a secret, and not the name of
// the file or the variable that holds one.
bool is_named_like_secret(const std::string& option) {
  constexpr std::array kWords{"auth", "cookie", "credential", "env",    "header",
                              "key",  "pass",   "pwd",        "secret", "token"};
  constexpr std::array kPointers{"_env", "_file", "_path"};
  const std::string name = lower_case(option);
  return std::ranges::any_of(kWords, [&](const char* word) { return contains(name, word); }) &&
         std::ranges::none_of(kPointers, [&](const char* end) { return name.ends_with(end); });
}

bool is_only_a_variable(const Node& node) {
  const std::string_view text = node.written;
  return node.has_variables && text.starts_with("${") && text.ends_with('}') &&
         is_variable_name(text.substr(2, text.size() - 3));
}

void mask_all(Node& node) {
  if (!is_only_a_variable(node)) node.written = kMask;
  for (Node& child : node.children) mask_all(child);
}

// Returns whether a word of `text` is a telling name, or a flag or an assignment that has one.
bool names_a_secret(const std::string& text) {
  return std::ranges::any_of(split(text, ' '), [](const std::string& word) {
    const std::string name = word.substr(0, word.find_first_of("=:"));
    return !name.starts_with("${") && !contains(name, "/") && is_named_like_secret(name);
  });
}

// `parent` holds a plugin's options or a language's commands.
void mask_options(Node& parent) {
  // A name alone in a command line may be followed by its secret, or by a flag and then that.
  constexpr int kItemsAfterName = 2;
  int items_to_mask = 0;
  for (Node& child : parent.children) {
    const bool is_telling = names_a_secret(child.written);
    const bool holds_value = child.written.find_first_of("=: ") != std::string::npos;
    if (items_to_mask-- > 0 || is_named_like_secret(child.key) || (is_telling && holds_value))
      mask_all(child);
    if (is_telling && !holds_value && child.key.empty()) items_to_mask = kItemsAfterName;
    mask_options(child);
  }
}

// `scope` is the top level, or one backend.
void mask_secrets(Node& scope) {
  for (Node& child : scope.children) {
    if (child.key == "env") mask_all(child);
    if (child.key == "options" || child.key == "languages") mask_options(child);
    if (child.key == "backends") std::ranges::for_each(child.children, mask_secrets);
  }
}

// Adds the value at `path` to `map`, unless the config sets it.
void add_default(Node& map, const std::string& path, const std::string& value) {
  Node* node = &map;
  for (const std::string& key : split(path, '.')) {
    node->kind = Node::Shape::map;
    const auto found = std::ranges::find(node->children, key, &Node::key);
    node = found == node->children.end() ? &node->children.emplace_back(Node{.key = key}) : &*found;
  }
  if (!node->is_null()) return;
  node->kind = Node::Shape::scalar;
  node->written = value;
}

void add_defaults(Node& root, const Config& config) {
  const auto add = [&](const std::string& path, const auto& value) {
    if constexpr (std::is_same_v<decltype(value), const Duration&>) {
      add_default(root, path, describe_duration(value));
    } else {
      add_default(root, path, fmt::format("{}", value));
    }
  };
  const BackendConfig backend;
  add("default_backend", config.default_backend);
  // These two defaults follow max_timeout, and would give its variable's value away.
  if (!root["max_timeout"].has_variables) {
    add("timeout", std::min(backend.timeout, config.max_timeout));
    add("queue.timeout", config.queue.timeout);
  }
  add("max_timeout", config.max_timeout);
  add("start_timeout", backend.start_timeout);
  add("retry.attempts", backend.retry.attempts);
  add("retry.backoff", backend.retry.backoff);
  add("retry.max_backoff", backend.retry.max_backoff);
  for (const auto& [name, value] : ResolvedLimits().described()) add("limits." + name, value);
  add("warm_language", backend.warm_language);
  add("queue.concurrency", config.queue.concurrency);
  add("queue.size", config.queue.size);
  add("buffer_budget", describe_size(config.buffer_budget));
  add("pause.after", config.pause.after);
  add("pause.duration", config.pause.duration);
  add("sessions.idle_timeout", config.sessions.idle_timeout);
  add("sessions.when_idle", "sleep");
  add("sessions.max_lifetime", config.sessions.max_lifetime);
  add("sessions.max_open", config.sessions.max_open);
  if (!config.sessions.store.empty()) add("sessions.store", config.sessions.store);
  add("sessions.save_interval", config.sessions.save_interval);
  add("sessions.retention", config.sessions.retention);
  add("sessions.max_size", describe_size(config.sessions.max_size));
  add("lease", config.lease);
  add("log_level", "info");
}

void add_backend_defaults(Node& root) {
  for (Node& section : root.children) {
    if (section.key != "backends") continue;
    for (Node& backend : section.children) {
      add_default(backend, "plugin", backend.key);
      add_default(backend, "pool", std::to_string(BackendConfig().pool));
    }
  }
}

void emit_node(YAML::Emitter& out, const Node& node) {
  const bool is_map = node.kind == Node::Shape::map;
  if (node.kind == Node::Shape::scalar) {
    std::string value = shown_value(node);
    // A value that is not from a file is not expanded, so in a file it would need the escape.
    if (!node.source || !node.source->is_file) boost::replace_all(value, "${", "$${");
    out << value;
  } else if (node.is_null()) {
    out << YAML::Null;
  } else {
    if (node.children.empty()) out << YAML::Flow;
    out << (is_map ? YAML::BeginMap : YAML::BeginSeq);
    for (const Node& child : node.children) {
      if (is_map) out << child.key;
      emit_node(out, child);
    }
    out << (is_map ? YAML::EndMap : YAML::EndSeq);
  }
  if (node.children.empty()) out << YAML::Comment(node.origin());
}

}  // namespace

std::string shown_value(const Node& node) {
  std::string text = node.written;
  const size_t scheme_end = text.find("://");
  if (scheme_end == std::string::npos) return text;
  const size_t start = scheme_end + 3;
  if (const size_t at = text.rfind('@'); at != std::string::npos && at > start) {
    text.replace(start, at - start, kMask);
  }
  if (const size_t query = text.find('?', start); query != std::string::npos) {
    text.replace(query + 1, std::string::npos, kMask);
  }
  return text;
}

std::string render_config(const ConfigSources& sources, const Config& config) {
  Node root = sources.root;
  if (config.is_backend_forced) {
    std::erase_if(root.children, [](const Node& each) {
      return each.key == "routes" || each.key == "default_backend";
    });
    root.kind = Node::Shape::map;
    root.children.push_back(
        {.kind = Node::Shape::scalar,
         .written = config.default_backend,
         .key = "default_backend",
         .source = std::make_shared<DocumentSource>(DocumentSource{.name = "the backend given"})});
  }
  mask_secrets(root);
  add_backend_defaults(root);
  add_defaults(root, config);
  YAML::Emitter out;
  emit_node(out, root);
  return std::string(out.c_str()) + "\n";
}

}  // namespace sandhost::detail
