#include "job/tool_arguments.hpp"

#include <sandhost/text.hpp>

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include <algorithm>
#include <map>

#include "base/error_text.hpp"
#include "base/json.hpp"

namespace sandhost::detail {
namespace {

constexpr size_t kMaxToolNameBytes = 128;

// Returns a parameter's type, less any "| None". It is empty if there is no such parameter.
std::string_view plain_type_of(const Tool& tool, std::string_view name) {
  const auto found = std::ranges::find(tool.parameters, name, &ToolParameter::name);
  if (found == tool.parameters.end()) return {};
  constexpr std::string_view kOptional = " | None";
  const std::string_view type = found->type;
  return type.ends_with(kOptional) ? type.substr(0, type.size() - kOptional.size()) : type;
}

std::string json_string(std::string_view word) {
  try {
    return nlohmann::json(word).dump();
  } catch (const nlohmann::json::exception&) {
    throw BadToolArguments("an argument is not UTF-8");
  }
}

std::string json_for_word(std::string_view word, std::string_view type) {
  if (type == "bytes") return R"({"$bytes":")" + encode_base64(word) + "\"}";
  const bool is_text = type == "str" || type.starts_with("Literal['");
  return !is_text && nlohmann::json::accept(word) ? std::string(word) : json_string(word);
}

bool has_type(const nlohmann::json& value, std::string_view type) {
  type = type.substr(0, type.find('['));
  if (type == "str") return value.is_string();
  if (type == "int") return value.is_number_integer();
  if (type == "float") return value.is_number();
  if (type == "bool") return value.is_boolean();
  if (type == "list") return value.is_array();
  if (type == "dict") return value.is_object();
  if (type == "bytes") return value.contains("$bytes") && value["$bytes"].is_string();
  return true;
}

void check_argument(const Tool& tool, const ToolParameter& parameter,
                    const nlohmann::json& arguments) {
  const auto value = arguments.find(parameter.name);
  if (value == arguments.end()) {
    if (!parameter.default_value.empty()) return;
    throw BadToolArguments(
        fmt::format("{}() needs the argument {}", tool.name, quote(parameter.name)));
  }
  const std::string_view type = plain_type_of(tool, parameter.name);
  // Only the simplest unions are understood, so any other is not checked.
  const bool is_union = type.find('|', type.rfind(']') + 1) != type.npos;
  if (is_union || has_type(*value, type) || (value->is_null() && type != parameter.type)) return;
  throw BadToolArguments(
      fmt::format("{}(): {} must be {}", tool.name, quote(parameter.name), parameter.type));
}

}  // namespace

bool is_tool_identifier(std::string_view name) {
  constexpr std::string_view kCharacters =
      "0123456789_ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
  return !name.empty() && name.size() <= kMaxToolNameBytes && name[0] > '9' &&
         name.find_first_not_of(kCharacters) == name.npos;
}

ParameterNames::ParameterNames(const Tool& tool) {
  bool is_positional = true;
  for (const ToolParameter& each : tool.parameters) {
    if (each.name.starts_with("**")) {
      takes_any_name = true;
    } else if (each.name.starts_with('*')) {
      rest = each.name.substr(1);
      is_positional = false;
    } else {
      named.push_back(each.name);
      if (is_positional) positional.push_back(each.name);
    }
  }
}

std::string signature_of(const Tool& tool) {
  Strings parts;
  for (const ToolParameter& each : tool.parameters) {
    std::string& part = parts.emplace_back(each.name);
    if (!each.type.empty()) part += ": " + each.type;
    if (!each.default_value.empty()) part += (each.type.empty() ? "=" : " = ") + each.default_value;
  }
  return "(" + join(parts, ", ") + ")" + (tool.returns.empty() ? "" : " -> " + tool.returns);
}

std::string arguments_from_words(const Tool& tool, std::span<const std::string_view> words) {
  const ParameterNames names(tool);
  std::map<std::string, std::string> members;
  const auto add = [&](const std::string& name, std::string json) {
    if (!members.emplace(name, std::move(json)).second)
      throw BadToolArguments("there are two values for " + quote(name));
  };
  Strings rest;
  size_t position = 0;
  bool has_options = true;
  for (auto word = words.begin(); word != words.end(); ++word) {
    if (has_options && *word == "--") {
      has_options = false;
    } else if (has_options && word->starts_with("--")) {
      const size_t equals = word->find('=');
      std::string name(word->substr(0, equals).substr(2));
      std::ranges::replace(name, '-', '_');
      const std::string_view type = plain_type_of(tool, name);
      if (equals != word->npos) {
        add(name, json_for_word(word->substr(equals + 1), type));
      } else if (word + 1 == words.end() ||
                 (type == "bool" && word[1] != "true" && word[1] != "false")) {
        add(name, "true");
      } else {
        add(name, json_for_word(*++word, type));
      }
    } else if (position < names.positional.size()) {
      const std::string& name = names.positional[position++];
      add(name, json_for_word(*word, plain_type_of(tool, name)));
    } else if (!names.rest.empty()) {
      rest.push_back(json_for_word(*word, plain_type_of(tool, "*" + names.rest)));
    } else {
      throw BadToolArguments(fmt::format("it takes at most {} positional arguments", position));
    }
  }
  if (!rest.empty()) add(names.rest, "[" + join(rest, ",") + "]");
  Strings pairs;
  for (const auto& [name, json] : members) pairs.push_back(json_string(name) + ":" + json);
  return "{" + join(pairs, ",") + "}";
}

std::string checked_arguments(const Tool& tool, std::string_view json) {
  nlohmann::json arguments;
  try {
    arguments = parse_json(json);
  } catch (const Error& error) {
    throw BadToolArguments(error.what());
  }
  if (!arguments.is_object()) throw BadToolArguments("the arguments must be a JSON object");
  const ParameterNames names(tool);
  for (const auto& [name, value] : arguments.items()) {
    const bool is_rest = !names.rest.empty() && name == names.rest && value.is_array();
    if (is_rest || names.takes_any_name || std::ranges::count(names.named, name) > 0) continue;
    throw BadToolArguments(fmt::format("{}() has no parameter {}", tool.name, quote(name)));
  }
  for (const ToolParameter& each : tool.parameters) {
    if (!each.name.starts_with('*')) check_argument(tool, each, arguments);
  }
  return arguments.dump();
}

}  // namespace sandhost::detail
