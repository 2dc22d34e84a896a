// Reads the JSON that engines send, in which any field may be missing or of the wrong type.
#pragma once

#include <nlohmann/json.hpp>

#include <string>
#include <string_view>

namespace sandhost::bundled {

using Json = nlohmann::json;

// Parses `text`, and returns null if it is not JSON.
inline Json parse_json(std::string_view text) {
  Json parsed = Json::parse(text, nullptr, false);
  return parsed.is_discarded() ? Json() : parsed;
}

// Returns the value at a path of keys and indexes, such as "status/conditions/0", or null if there
// is none. The result refers into `value`.
inline const Json& at(const Json& value, const std::string& path) {
  static const Json kNothing;
  const Json::json_pointer pointer("/" + path);
  return value.contains(pointer) ? value[pointer] : kNothing;
}

// Returns the string at `path`, or an empty string if there is none.
inline std::string text_at(const Json& value, const std::string& path) {
  const Json& found = at(value, path);
  return found.is_string() ? found.get<std::string>() : "";
}

}  // namespace sandhost::bundled
