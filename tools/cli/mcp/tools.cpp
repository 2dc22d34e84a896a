#include "mcp/tools.hpp"

#include <sandhost/text.hpp>

#include <algorithm>
#include <optional>

#include "mcp_tools.hpp"

namespace sandhost::cli::mcp {
namespace {

constexpr double kMaxOffset = 1e15;

[[noreturn]] void reject_arguments(const std::string& why) {
  throw Error(ErrorCode::bad_request, why);
}

// Checks the few keywords of JSON Schema that tools.json uses.
void check_arguments(const Json& schema, const Json& arguments) {
  if (!arguments.is_object()) reject_arguments("the arguments must be an object");
  const Json& properties = schema["properties"];
  for (const auto& [name, value] : arguments.items()) {
    if (!properties.contains(name)) {
      reject_arguments("unknown argument '" + name + "'; the arguments are " + properties.dump());
    }
    const Json& rule = properties[name];
    if (rule["type"] != value.type_name()) {
      reject_arguments("'" + name + "' must be a " + rule["type"].get<std::string>());
    }
    if (rule.contains("enum") && std::ranges::count(rule["enum"], value) == 0) {
      reject_arguments("'" + name + "' must be one of " + rule["enum"].dump());
    }
  }
  for (const Json& name : schema.value("required", Json::array())) {
    if (!arguments.contains(name))
      reject_arguments("'" + name.get<std::string>() + "' is required");
  }
}

}  // namespace

const Json& tools() {
  static const Json kParsed = Json::parse(kTools);
  return kParsed;
}

const Json* find_tool(const std::string& name) {
  for (const Json& tool : tools()) {
    if (tool["name"] == name) return &tool;
  }
  return nullptr;
}

ToolAction action_for(const Json& tool, const Json& arguments) {
  // Some models fill every optional argument in with null.
  Json given = arguments.is_null() ? Json::object() : arguments;
  if (given.is_object()) {
    std::erase_if(given.get_ref<Json::object_t&>(),
                  [](const auto& each) { return each.second.is_null(); });
  }
  check_arguments(tool["inputSchema"], given);
  std::optional<Duration> timeout;
  if (given.contains("timeout")) timeout = parse_duration(given["timeout"].dump());

  const Json& name = tool["name"];
  if (name == "run_code") {
    return {Request{
        .code = given["code"], .language = given.value("language", ""), .timeout = timeout}};
  }
  if (name == "run_command") {
    constexpr const char* kBashOrSh =
        R"(command -v bash >/dev/null && exec bash -c "$1"; exec sh -c "$1")";
    return {Command{.arguments = {"sh", "-c", kBashOrSh, "sh", given["command"]},
                    .timeout = timeout,
                    .lists_changes = true}};
  }
  if (name == "read_file") {
    const double offset = given.value("offset", 0.0);
    if (offset < 0 || offset > kMaxOffset)
      reject_arguments("'offset' must be a count of characters");
    return {ReadFile{.path = given["path"]}, static_cast<size_t>(offset)};
  }
  if (name == "list_files") {
    return {
        ListFiles{.path = given.value("path", "."), .recursive = given.value("recursive", false)}};
  }
  const std::string content = given["content"];
  return {WriteFile{
      .path = given["path"],
      .content = given.value("encoding", "") == "base64" ? decode_base64(content) : content}};
}

}  // namespace sandhost::cli::mcp
