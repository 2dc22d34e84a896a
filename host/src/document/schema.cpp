#include "document/schema.hpp"

#include <sandhost/text.hpp>

#include <nlohmann/json.hpp>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdlib>

#include "base/json.hpp"

namespace sandhost::detail {

using Json = nlohmann::json;

namespace {

// Expands a leading `~`, and resolves a relative path against the document's folder.
std::string absolute_path(const Node& node) {
  if (node.text.empty()) node.reject("a path cannot be empty");
  const char* home = std::getenv("HOME");  // NOLINT(concurrency-mt-unsafe): sandhost sets none
  const bool in_home = home && (node.text == "~" || node.text.starts_with("~/"));
  std::string path =
      (node.source->folder / (in_home ? home + node.text.substr(1) : node.text)).lexically_normal();
  if (path.size() > 1 && path.ends_with('/')) path.pop_back();
  return path;
}

Json read_boolean(const Node& node) {
  for (const char* yes : {"true", "True", "TRUE", "yes", "on"}) {
    if (node.text == yes) return true;
  }
  for (const char* no : {"false", "False", "FALSE", "no", "off"}) {
    if (node.text == no) return false;
  }
  node.reject(quote(node.text) + " must be true or false");
}

Json read_number(const Node& node, bool whole) {
  double value = 0;
  const char* end = node.text.data() + node.text.size();
  const auto parsed = std::from_chars(node.text.data(), end, value);
  const bool is_whole = std::abs(value) < 0x1p53 && value == std::floor(value);
  if (parsed.ec != std::errc() || parsed.ptr != end || !std::isfinite(value) ||
      (whole && !is_whole)) {
    node.reject(quote(node.text) + (whole ? " must be a whole number" : " must be a number"));
  }
  return is_whole ? Json(static_cast<int64_t>(value)) : Json(value);
}

Json read_quantity(const Node& node, bool is_size) {
  try {
    return is_size ? Json(parse_size(node.text)) : Json(parse_duration(node.text).count());
  } catch (const Error& error) {
    node.reject(error.what());
  }
}

void check_range(const Node& node, const Json& value, const Json& rule) {
  // A schema gives a duration's bounds in seconds, but the value is in milliseconds.
  const std::string format = rule.value("format", "");
  const double scale = format == "duration" ? 1000 : 1;
  for (const bool is_minimum : {true, false}) {
    const auto bound = rule.find(is_minimum ? "minimum" : "maximum");
    if (bound == rule.end() || !value.is_number()) continue;
    const double limit = bound->get<double>() * scale;
    if (is_minimum ? value >= limit : value <= limit) continue;
    const std::string shown = format == "size" ? describe_size(*bound)
                              : format == "duration"
                                  ? describe_duration(Duration(std::llround(limit)))
                                  : bound->dump();
    node.reject(quote(node.text) + (is_minimum ? " must be at least " : " must be at most ") +
                shown);
  }
}

// Returns where `key` belongs if it is valid one level down, and otherwise suggests a valid key.
std::string unknown_key_advice(const std::string& key, const Strings& valid,
                               const Json& properties) {
  for (const auto& [name, rule] : properties.items()) {
    if (rule.value("properties", Json::object()).contains(key)) {
      return "it belongs under " + quote(name);
    }
  }
  return suggest(key, valid);
}

// Walks a document and its schema together.
class SchemaChecker {
 public:
  SchemaChecker(Json schema, Faults& faults) : schema_(std::move(schema)), faults_(faults) {}
  Json check_root(Node& node, const Strings& skipped_keys) const {
    Json checked = Json::object();
    attempt(node, [&] { checked = check_map(node, schema_, skipped_keys); });
    return checked;
  }

 private:
  // Runs `work`, unless `node` has been discarded, and discards the node if that rejects it.
  void attempt(Node& node, const std::function<void()>& work) const {
    if (!node.is_discarded && !faults_.attempt(work)) node.discard();
  }

  Json check(Node& node, const Json& rule) const {
    if (rule.contains("$ref")) {
      return check(node, schema_.at(Json::json_pointer(rule["$ref"].get<std::string>().substr(1))));
    }
    const Json declared = rule.value("type", Json());
    // Only the first of several types is used. Editors need the others, such as a size's number.
    const Json& type = declared.is_array() ? declared.at(0) : declared;
    if (type == "object" || (type.is_null() && node.kind == Node::Shape::map)) {
      return check_map(node, rule, {});
    }
    if (type == "array" || (type.is_null() && node.kind == Node::Shape::list)) {
      return check_list(node, rule);
    }
    if (node.kind != Node::Shape::scalar) {
      node.reject(node.is_null() ? "this needs a value"
                                 : "this must be one value, not a list or a map");
    }
    node.format = rule.value("format", "");
    Json value = check_scalar(node, type, node.format);
    check_range(node, value, rule);
    if (const auto choices = rule.find("enum");
        choices != rule.end() && std::ranges::count(*choices, value) == 0) {
      Strings names;
      for (const Json& choice : *choices) {
        names.push_back(choice.is_string() ? choice.get<std::string>() : choice.dump());
      }
      node.reject("unknown value " + quote(node.text) + "; " + suggest(node.text, names));
    }
    if (!type.is_null()) node.text = value.is_string() ? value.get<std::string>() : value.dump();
    return value;
  }

  static Json check_scalar(const Node& node, const Json& type, const std::string& format) {
    if (format == "size" || format == "duration") return read_quantity(node, format == "size");
    if (format == "path" || (format == "program" && node.text.find('/') != std::string::npos)) {
      return absolute_path(node);
    }
    // The secret itself would be taken for a name, and then be shown in errors.
    if (format == "variable" && (node.has_variables || node.text.starts_with('$'))) {
      node.reject("this takes the name of a variable; write it without $ or braces");
    }
    if (format == "variable" && node.text.find('=') != std::string::npos) {
      node.reject("this takes only the name of a variable; set its value in the environment");
    }
    if (type == "boolean") return read_boolean(node);
    if (type == "integer" || type == "number") return read_number(node, type == "integer");
    if (!type.is_null() && type != "string")
      throw Error(ErrorCode::bad_plugin, "unknown type " + type.dump());
    return node.text;
  }

  Json check_list(Node& node, const Json& rule) const {
    if (node.kind != Node::Shape::list && !node.is_null()) {
      node.reject("this must be a list, such as [a, b]");
    }
    const Json first = rule.value("prefixItems", Json::array());
    const Json each = rule.value("items", Json::object());
    Json list = Json::array();
    for (size_t index = 0; Node & item : node.children) {
      const Json& item_rule = index < first.size() ? first.at(index++) : each;
      attempt(item, [&] { list.push_back(check(item, item_rule)); });
    }
    return list;
  }

  Json check_map(Node& node, const Json& rule, const Strings& skipped_keys) const {
    if (node.kind != Node::Shape::map && !node.is_null()) {
      node.reject("this must be a map of `key: value`");
    }
    const Json properties = rule.value("properties", Json::object());
    const Json others = rule.value("additionalProperties", Json(true));
    Json map = Json::object();
    for (Node& child : node.children) {
      if (std::ranges::count(skipped_keys, child.key) > 0) continue;
      attempt(child, [&] {
        if (properties.contains(child.key)) {
          map[child.key] = check(child, properties[child.key]);
        } else if (others == false) {
          Strings names = skipped_keys;
          for (const auto& [name, ignored] : properties.items()) names.push_back(name);
          child.reject("unknown key; " + unknown_key_advice(child.key, names, properties));
        } else if (others.is_object() || !child.is_null()) {
          map[child.key] = check(child, others.is_object() ? others : Json::object());
        }
      });
    }
    for (const Json& name : rule.value("required", Json::array())) {
      const auto key = name.get<std::string>();
      if (!map.contains(key) && !node[key].is_discarded) {
        node.reject("the key " + quote(key) + " is required");
      }
    }
    return map;
  }

  Json schema_;
  Faults& faults_;
};

}  // namespace

std::string apply_schema(Node& document, std::string_view schema, Faults& faults,
                         const Strings& skipped_keys) {
  try {
    return SchemaChecker(parse_json(schema), faults)
        .check_root(document, skipped_keys)
        .dump(-1, ' ', false, Json::error_handler_t::replace);
  } catch (const Json::exception& error) {
    throw Error(ErrorCode::bad_plugin, error.what());
  }
}

std::string apply_schema(Node& document, std::string_view schema) {
  Faults faults;
  std::string json = apply_schema(document, schema, faults);
  faults.throw_if_any();
  return json;
}

}  // namespace sandhost::detail
