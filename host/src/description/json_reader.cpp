// JSON to actions.
#include <sandhost/text.hpp>

#include "base/json.hpp"
#include "description/host_options.hpp"
#include "description/json_fields.hpp"

namespace sandhost {
namespace detail {
namespace {

void read_sandbox(Fields& fields, auto& action) {
  fields.optional("session", action.session);
  fields.optional("language", action.language);
  fields.optional("backend", action.backend);
  fields.optional("limits", action.limits);
  fields.optional("env", action.env);
  fields.optional("labels", action.labels);
}

void read(Fields& fields, Request& request) {
  fields.required("code", request.code);
  read_sandbox(fields, request);
  fields.optional("id", request.id);
  fields.optional("timeout", request.timeout);
  fields.bytes("stdin", request.input);
  fields.optional("files", request.files);
  fields.optional("idempotent", request.idempotent);
  fields.optional("opens_session", request.opens_session);
  fields.optional("closes_session", request.closes_session);
}

void read(Fields& fields, OpenSession& open) {
  read_sandbox(fields, open);
  fields.optional("opening", open.opening);
}

template <class T>
void read(Fields& fields, T& action) {
  fields.required("session", action.session);
  if constexpr (std::is_same_v<T, Command>) {
    fields.required("arguments", action.arguments);
    fields.optional("folder", action.folder);
    fields.optional("env", action.env);
    fields.bytes("stdin", action.input);
    fields.optional("timeout", action.timeout);
    fields.optional("background", action.background);
    fields.optional("terminal", action.terminal);
    fields.optional("keeps_session", action.keeps_session);
  } else if constexpr (std::is_same_v<T, ListFiles>) {
    fields.optional("path", action.path);
    fields.optional("recursive", action.recursive);
  } else if constexpr (requires { action.path; }) {
    fields.required("path", action.path);
  }
  if constexpr (std::is_same_v<T, WriteFile>) {
    fields.bytes("content", action.content);
    fields.optional("mode", action.mode);
  }
  if constexpr (requires { action.opening; }) fields.optional("opening", action.opening);
  if constexpr (requires { action.archive; }) fields.bytes("archive", action.archive);
  if constexpr (requires { action.port; }) fields.required("port", action.port);
}

Action blank_action(const std::string& name) {
  const std::initializer_list<std::pair<std::string_view, Action>> actions{
      {"run", Request{}},
      {"open_session", OpenSession{}},
      {"close_session", CloseSession{}},
      {"command", Command{}},
      {"read_file", ReadFile{}},
      {"write_file", WriteFile{}},
      {"list_files", ListFiles{}},
      {"save_workspace", SaveWorkspace{}},
      {"restore_workspace", RestoreWorkspace{}},
      {"connect", Connect{}},
      {"forward_port", ForwardPort{}}};
  Strings names;
  for (const auto& [known, action] : actions) {
    if (known == name) return action;
    names.emplace_back(known);
  }
  reject("unknown action " + quote(name) + "; " + suggest(name, names));
}

}  // namespace

HostOptions parse_host_options(std::string_view json) {
  Json object = parse_json(json);
  Fields fields(object, "", {});
  HostOptions options;
  fields.optional("config_file", options.config_file);
  fields.optional("backend", options.backend);
  fields.optional("warm", options.warm);
  for (const auto& [key, text] : {std::pair{"config", &options.config},
                                  {"options", &options.options},
                                  {"default_options", &options.default_options}}) {
    if (fields.has(key) && object[key].is_object()) object[key] = object[key].dump();
    fields.optional(key, *text);
  }
  fields.finish();
  return options;
}

}  // namespace detail

Request parse_request(std::string_view json) {
  detail::Json object = detail::parse_json(json);
  detail::Fields fields(object, "", {});
  Request request;
  detail::read(fields, request);
  fields.finish();
  return request;
}

std::string find_request_id(std::string_view json) {
  std::string id;
  try {
    detail::Json object = detail::parse_json(json);
    detail::Fields(object, "", {}).optional("id", id);
  } catch (const Error&) {
    return {};
  }
  return id;
}

Action parse_action(std::string_view json, std::span<const std::string_view> attachments) {
  detail::Json object = detail::parse_json(json);
  detail::Fields fields(object, "", attachments);
  std::string name = "run";
  fields.optional("action", name);
  Action action = detail::blank_action(name);
  std::visit([&](auto& each) { detail::read(fields, each); }, action);
  fields.finish();
  return action;
}

}  // namespace sandhost
