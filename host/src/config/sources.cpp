#include "config/sources.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <optional>
#include <utility>
#include <vector>

#include "base/json.hpp"
#include "config/variables.hpp"
#include "config_schema.hpp"
#include "document/schema.hpp"
#include "posix/process.hpp"

namespace sandhost::detail {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxIncludes = 64;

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

// `name` is what errors call the settings.
DocumentSource caller_source(const char* name, bool has_lines) {
  std::error_code ignored;
  return {name, fs::current_path(ignored), has_lines};
}

Node parse_inline(const std::string& text, const char* name) {
  return text.empty() ? Node() : parse_document(text, caller_source(name, contains(text, "\n")));
}

// Returns a map whose only entry is `key`, with `node` as its value.
Node wrap_in_map(const std::string& key, Node node) {
  Node parent{.kind = Node::Shape::map, .source = node.source};
  node.key = key;
  parent.children.push_back(std::move(node));
  return parent;
}

void require_map(const Node& document) {
  if (document.is_null() || document.kind == Node::Shape::map) return;
  document.reject("this must be a map of `key: value`");
}

// Reads a config's file, and lays it over the files that it includes.
class IncludeReader {
 public:
  explicit IncludeReader(Faults& faults) : faults_(faults) {}

  // `shown_name` is the file's name with no variable expanded.
  Node read(const fs::path& file, const std::string& shown_name) {
    Node own = load_document(file, shown_name);
    require_map(own);
    Node merged;
    open_files_.push_back(file);
    for (const Node& entry : take_includes(own)) {
      if (!faults_.attempt([&] { merged.override_with(read_included(entry)); })) is_whole_ = false;
    }
    open_files_.pop_back();
    merged.override_with(own);
    return merged;
  }

  // Returns whether every included file could be read.
  bool is_whole() const { return is_whole_; }

 private:
  // Removes the key `include` from `document`, and returns its entries as absolute paths.
  std::vector<Node> take_includes(Node& document) {
    if (!document["include"].source) return {};
    Node holder = wrap_in_map("include", document["include"]);
    std::erase_if(document.children, [](const Node& child) { return child.key == "include"; });
    expand_variables(holder, faults_);
    apply_schema(holder, kConfigSchema, faults_);
    if (!holder.has_discarded()) return holder["include"].children;
    is_whole_ = false;
    return {};
  }

  Node read_included(const Node& entry) {
    std::error_code error;
    if (!fs::is_regular_file(entry.text, error)) {
      entry.reject("cannot read " + entry.text + ": " +
                   (error ? error.message() : "it is not a file"));
    }
    const auto is_same = [&](const fs::path& open) {
      return fs::equivalent(open, entry.text, error);
    };
    if (std::ranges::any_of(open_files_, is_same)) {
      entry.reject(entry.text + " would include itself; take this out");
    }
    // Reading a file again would undo what has been laid over it since.
    if (std::ranges::any_of(included_, is_same)) return {};
    if (included_.size() == kMaxIncludes) {
      entry.reject(fmt::format("a config may include at most {} files", kMaxIncludes));
    }
    included_.emplace_back(entry.text);
    const fs::path shown = fs::path(entry.source->shown_name).parent_path() / entry.written;
    return read(entry.text, entry.written.starts_with('~') ? entry.written : shown.string());
  }

  Faults& faults_;
  std::vector<fs::path> open_files_;
  std::vector<fs::path> included_;
  bool is_whole_ = true;
};

// Settings that a caller gives may hold a stranger's text, so they cannot reach other configs.
Node read_given_settings(const std::string& text) {
  Node settings = parse_inline(text, "the settings given");
  require_map(settings);
  if (settings["include"].source) settings["include"].reject("only a file can include others");
  return settings;
}

void replace_policies(Node& root, const std::string& file) {
  const Node given = wrap_in_map(
      "policy",
      {.kind = Node::Shape::scalar,
       .text = file,
       .written = file,
       .path = "policy",
       .source = std::make_shared<DocumentSource>(caller_source("the policy given", false))});
  root.override_with(given);
  for (Node& section : root.children) {
    if (section.key != "backends") continue;
    for (Node& backend : section.children) {
      if (backend["policy"].source) backend.override_with(given);
    }
  }
}

std::string choose_default_backend(const Node& root, const std::string& asked, Faults& faults) {
  if (!asked.empty()) return asked;
  if (!root["default_backend"].is_null()) return root["default_backend"].text;
  const Node& written = root["backends"];
  if (written.children.size() == 1) return written.children[0].key;
  if (written.children.size() > 1 && !root["default_backend"].is_discarded &&
      std::ranges::count(written.children, SANDHOST_DEFAULT_BACKEND, &Node::key) == 0) {
    faults.add(written.describe_fault("say which of these is the `default_backend`"));
  }
  return SANDHOST_DEFAULT_BACKEND;
}

}  // namespace

ConfigSources ConfigSources::read(const HostOptions& options, Faults& faults) {
  ConfigSources sources{.is_backend_forced = !options.backend.empty()};
  Node& root = sources.root;
  const std::string file =
      options.config_file.empty() ? default_config_file() : options.config_file;
  IncludeReader reader(faults);
  if (!file.empty()) root = reader.read(file, file);
  if (!reader.is_whole()) faults.throw_if_any();
  root.override_with(read_given_settings(options.config));
  if (!options.policy.empty()) replace_policies(root, options.policy);
  // Only the values that are in force are expanded, so one that is overridden needs no variable.
  expand_variables(root, faults);
  sources.json = root.is_null() ? "{}" : apply_schema(root, kConfigSchema, faults);

  sources.default_backend = choose_default_backend(root, options.backend, faults);
  if (!options.options.empty()) {
    Node given = wrap_in_map("options", parse_inline(options.options, "the options given"));
    given = wrap_in_map("backends", wrap_in_map(sources.default_backend, std::move(given)));
    sources.json = merge_json(sources.json, apply_schema(given, kConfigSchema, faults));
    root.override_with(given);
  }
  sources.default_options = parse_inline(options.default_options, "the default options");
  return sources;
}

}  // namespace sandhost::detail
