// Parses actions, clients and host options from JSON.
#include <sandhost/text.hpp>

#include <optional>

#include "base/error_text.hpp"
#include "base/json.hpp"
#include "description/c_api_json.hpp"
#include "description/object_reader.hpp"

namespace sandhost {
namespace detail {
namespace {

template <Described T>
T parse_object(std::string_view json) {
  nlohmann::json object = parse_json(json);
  T parsed;
  ObjectReader(object).read_all(parsed);
  return parsed;
}

Action empty_action_named(std::string_view name) {
  std::optional<Action> action;
  for_each_action_type([&]<class T>(std::type_identity<T>) {
    if (T::kName == name) action.emplace(std::in_place_type<T>);
  });
  if (action) return std::move(*action);
  std::vector<std::string> names;
  for_each_action_type([&]<class T>(std::type_identity<T>) { names.emplace_back(T::kName); });
  throw Error(ErrorCode::bad_request,
              "unknown action " + quote(name) + "; " + suggest(name, names));
}

}  // namespace

HostOptions parse_host_options(std::string_view json) {
  nlohmann::json object = parse_json(json);
  ObjectReader reader(object);
  HostOptions options;
  reader.read_field({"config_file"}, options.config_file);
  reader.read_field({"backend"}, options.backend);
  reader.read_field({"policy"}, options.policy);
  reader.read_field({"warm"}, options.warm);
  // HostOptions holds these as YAML or JSON text, and a caller may give an object instead.
  for (const auto& [key, text] : {std::pair{"config", &options.config},
                                  {"options", &options.options},
                                  {"default_options", &options.default_options}}) {
    if (object.contains(key) && object[key].is_object()) object[key] = object[key].dump();
    reader.read_field({key}, *text);
  }
  reader.finish();
  return options;
}

}  // namespace detail

Client parse_client(std::string_view json) {
  Client client = detail::parse_object<Client>(json);
  if (client.name.empty()) throw Error(ErrorCode::bad_request, "a client's name cannot be empty");
  return client;
}

Request parse_request(std::string_view json) {
  return detail::parse_object<Request>(json);
}

std::string find_request_id(std::string_view json) {
  std::string id;
  try {
    nlohmann::json object = detail::parse_json(json);
    detail::ObjectReader(object).read_field({"id", Field::identifier}, id);
  } catch (const Error&) {
    return {};
  }
  return id;
}

Action parse_action(std::string_view json, std::span<const std::string_view> attachments) {
  nlohmann::json object = detail::parse_json(json);
  detail::ObjectReader reader(object, attachments);
  std::string name(Request::kName);
  reader.read_field({"action"}, name);
  Action action = detail::empty_action_named(name);
  std::visit([&](auto& each) { reader.read_all(each); }, action);
  return action;
}

}  // namespace sandhost
