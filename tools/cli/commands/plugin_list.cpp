// `sandhost plugin list`.
#include <sandhost/plugins.hpp>

#include <nlohmann/json.hpp>

#include <filesystem>
#include <string>

#include "commands/commands.hpp"
#include "console.hpp"
#include "format.hpp"

namespace sandhost::cli {
namespace {

using OrderedJson = nlohmann::ordered_json;

OrderedJson options_of(const PluginReport& plugin) {
  const OrderedJson schema = OrderedJson::parse(plugin.options_schema, nullptr, false);
  return schema.is_object() ? schema.value("properties", OrderedJson::object())
                            : OrderedJson::object();
}

std::string unquoted(const OrderedJson& value) {
  return value.is_string() ? value.get<std::string>() : value.dump();
}

std::string describe_option(const std::string& name, const OrderedJson& rule) {
  std::string kind;
  if (rule.contains("enum")) {
    for (const OrderedJson& choice : rule["enum"])
      kind += (kind.empty() ? "" : " | ") + unquoted(choice);
  } else if (rule.contains("format") || rule.contains("type")) {
    kind = unquoted(rule[rule.contains("format") ? "format" : "type"]);
  }
  return name + (kind.empty() ? "" : " (" + kind + ")") +
         (rule.contains("description") ? ": " + unquoted(rule["description"]) : "");
}

std::string describe_plugin(const PluginReport& plugin) {
  std::string text = plugin.name + " " + plugin.version + "\n" + report_line("path", plugin.path) +
                     report_line("isolation", plugin.isolation);
  const bool was_probed = !plugin.isolation.empty();
  text += report_line(
      "abilities", was_probed ? comma_separated(plugin.abilities) : "unknown until it is usable");
  text += report_line("extensions", comma_separated(plugin.extensions)) +
          report_line("problem", plugin.problem);
  const OrderedJson options = options_of(plugin);
  for (const auto& [name, rule] : options.items()) {
    text += report_line("option", describe_option(name, rule));
  }
  return text;
}

std::string plugin_as_json(const PluginReport& plugin) {
  const auto or_null = [](const std::string& text) {
    return text.empty() ? OrderedJson() : OrderedJson(text);
  };
  const OrderedJson json{{"name", plugin.name},
                         {"path", or_null(plugin.path)},
                         {"version", or_null(plugin.version)},
                         {"isolation", or_null(plugin.isolation)},
                         {"abilities", plugin.abilities},
                         {"extensions", plugin.extensions},
                         {"problem", or_null(plugin.problem)},
                         {"options", options_of(plugin)}};
  return json.dump(-1, ' ', false, OrderedJson::error_handler_t::replace) + "\n";
}

}  // namespace

int plugin_list(const CliArguments& arguments) {
  const bool is_path = arguments.file.find('/') != std::string::npos;
  const std::string name =
      is_path ? std::filesystem::absolute(arguments.file).string() : arguments.file;
  for (const PluginReport& plugin : list_plugins(host_options(arguments, false), name)) {
    write_stdout(arguments.json ? plugin_as_json(plugin) : describe_plugin(plugin));
  }
  return 0;
}

}  // namespace sandhost::cli
