#pragma once

#include <nlohmann/json.hpp>

namespace sandhost::bundled {

using Json = nlohmann::json;

// Null if it is not JSON.
inline Json parse_json(std::string_view text) {
  Json parsed = Json::parse(text, nullptr, false);
  return parsed.is_discarded() ? Json() : parsed;
}

// What lies at a path of keys and indexes, such as "status/conditions/0". Null if nothing does.
inline const Json& at(const Json& value, const std::string& path) {
  static const Json kNothing;
  const Json::json_pointer pointer("/" + path);
  return value.contains(pointer) ? value[pointer] : kNothing;
}

// Empty if no string lies there.
inline std::string text_at(const Json& value, const std::string& path) {
  const Json& found = at(value, path);
  return found.is_string() ? found.get<std::string>() : "";
}

}  // namespace sandhost::bundled
