// Results to JSON.
#include <sandhost/text.hpp>

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/json.hpp"

namespace sandhost {
namespace {

using Json = nlohmann::ordered_json;

std::string one_line(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

// A notebook holds JSON types as JSON, not as text.
Json display_data(const std::string& mime_type, const std::string& data) {
  try {
    return mime_type.ends_with("json") ? Json(detail::parse_json(data)) : Json(data);
  } catch (const Error&) {
    return data;
  }
}

void add_products(Json& json, const Result& result, Bytes bytes) {
  Json& displays = json["displays"] = Json::array();
  for (const Display& display : result.displays) {
    Json& bundle = displays.emplace_back(Json::object());
    for (const auto& [mime_type, data] : display) bundle[mime_type] = display_data(mime_type, data);
  }
  Json& files = json["files"] = Json::array();
  for (const File& file : result.files) {
    Json& item = files.emplace_back(
        Json{{"path", file.path}, {"size", file.content.size()}, {"mime_type", file.mime_type}});
    if (bytes == Bytes::include) item["base64"] = encode_base64(file.content);
  }
}

void add_what_is_set(Json& json, const Result& result) {
  constexpr std::array kKinds{"file", "directory", "symlink", "other"};
  if (result.out_dropped) json["stdout_dropped"] = result.out_dropped;
  if (result.err_dropped) json["stderr_dropped"] = result.err_dropped;
  if (result.state_lost) json["state_lost"] = true;
  if (!result.warnings.empty()) json["warnings"] = result.warnings;
  if (!result.session.empty()) json["session"] = result.session;
  if (!result.workspace.empty()) json["workspace"] = result.workspace;
  if (!result.opening.empty()) json["opening"] = result.opening;
  if (result.port) json["port"] = result.port;
  for (const Denial& each : result.denials) {
    json["denials"].push_back({{"binary", each.binary},
                               {"host", each.host},
                               {"port", each.port},
                               {"method", each.method},
                               {"path", each.path},
                               {"reason", each.reason}});
  }
  for (const Entry& entry : result.entries) {
    json["entries"].push_back({{"path", entry.path},
                               {"kind", kKinds.at(static_cast<size_t>(entry.kind))},
                               {"size", entry.size},
                               {"mode", entry.mode},
                               {"modified", entry.modified}});
  }
}

Json or_null(const std::string& text) {
  return text.empty() ? Json() : Json(text);
}

}  // namespace

std::string to_utf8(std::string bytes) {
  if (std::ranges::all_of(bytes, [](unsigned char c) { return c < 0x80; })) return bytes;
  return Json::parse(one_line(std::move(bytes)));
}

std::string to_json(const Result& result, Bytes bytes) {
  Json json = Json::object();
  // An ordered object copies its members when it grows.
  json.get_ref<Json::object_t&>().reserve(24);
  json["id"] = or_null(result.id);
  json["status"] = to_string(result.status);
  json["exit_code"] = result.exit_code ? Json(*result.exit_code) : Json();
  if (bytes == Bytes::include) {
    json["stdout"] = result.out;
    json["stderr"] = result.err;
  }
  Json& error = json["error"];
  if (result.error) {
    error = {{"name", result.error->name},
             {"message", result.error->message},
             {"traceback", result.error->traceback}};
  }
  add_products(json, result, bytes);
  json["backend"] = or_null(result.backend);
  json["isolation"] = or_null(result.isolation);
  json["attempts"] = result.attempts;
  json["duration_ms"] = std::round(result.duration.count() * 1000) / 1000;
  add_what_is_set(json, result);
  return one_line(json);
}

std::string to_json(const BackendReport& report) {
  return one_line({{"name", report.name},
                   {"plugin", report.plugin},
                   {"is_default", report.is_default},
                   {"usable", report.usable},
                   {"problem", or_null(report.problem)},
                   {"isolation", or_null(report.isolation)},
                   {"abilities", report.abilities},
                   {"limits", report.limits},
                   {"notes", report.notes}});
}

}  // namespace sandhost
