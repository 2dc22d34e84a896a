#include "job/tool_messages.hpp"

#include <sandhost/text.hpp>

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include <algorithm>
#include <utility>

#include "base/json.hpp"
#include "config/tool_clients.hpp"
#include "job/tool_arguments.hpp"

namespace sandhost::detail {
namespace {

// A command line is converted on the loop, so it is kept to about what `exec` allows.
constexpr size_t kMaxToolCommandBytes = size_t{2} << 20;
constexpr size_t kMaxToolCommandWords = 10000;

std::string tool_manifest(std::span<const Tool> tools) {
  nlohmann::json manifest = nlohmann::json::array();
  for (const Tool& tool : tools) {
    const ParameterNames names(tool);
    manifest.push_back({{"name", tool.name},
                        {"signature", signature_of(tool)},
                        {"description", tool.description},
                        {"is_async", tool.is_async},
                        {"positional", names.positional},
                        {"rest", names.rest},
                        {"parameters", names.named}});
  }
  return manifest.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::string as_line(std::string text) {
  if (!text.empty() && text.back() != '\n') text += '\n';
  return text;
}

}  // namespace

protocol::ToolFolder tool_folder_for(std::span<const Tool> tools, protocol::Driver driver) {
  protocol::ToolFolder folder;
  if (driver == protocol::Driver::node)
    folder.files.push_back(
        {std::string(protocol::kNodeToolClient), std::string(node_tool_client())});
  if (driver == protocol::Driver::node || driver == protocol::Driver::python) {
    folder.files.push_back({"tools.json", tool_manifest(tools)});
    return folder;
  }
  for (const Tool& tool : tools) {
    folder.files.push_back(
        {fmt::format("{}/{}", protocol::kToolCommands, tool.name), std::string(tool_command())});
  }
  return folder;
}

SentToolCall::SentToolCall(std::string_view bytes) {
  const auto take_field = [&] {
    const std::string_view field = bytes.substr(0, bytes.find('\0'));
    bytes.remove_prefix(std::min(field.size() + 1, bytes.size()));
    return field;
  };
  name = take_field();
  is_command = !bytes.starts_with('{');
  if (!is_command) {
    json = take_field();
    return;
  }
  const bool is_too_long = bytes.size() > kMaxToolCommandBytes;
  for (std::string_view field; !(field = take_field()).empty();) {
    if (is_too_long || words.size() == kMaxToolCommandWords)
      throw BadToolArguments("a tool's command line may have at most 10000 words, and 2MiB");
    words.push_back(field.substr(1));
  }
}

std::string printed_result(std::string json) {
  if (json == "null") return {};
  const bool may_be_bytes = json.starts_with('{') && contains(json.substr(0, 16), "\"$bytes\"");
  if (!json.starts_with('"') && !may_be_bytes) return as_line(std::move(json));
  try {
    const nlohmann::json value = parse_json(json);
    if (value.is_string()) return as_line(value.get<std::string>());
    const nlohmann::json& first = *value.begin();
    if (value.size() == 1 && value.contains("$bytes") && first.is_string())
      return decode_base64(first.get_ref<const std::string&>());
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    // What cannot be read is printed as it is.
  }
  return as_line(std::move(json));
}

std::string printed_help(const Tool& tool) {
  return tool.name + signature_of(tool) + "\n" + as_line(tool.description) +
         "Give each argument in order, or as --NAME=VALUE. A list or an object is JSON.\n";
}

std::string answer_header(std::string_view error, size_t length) {
  const bool is_fit = is_tool_identifier(error) && error != "ok";
  return fmt::format("{} {}\n", error.empty() ? "ok" : is_fit ? error : "ToolError", length);
}

}  // namespace sandhost::detail
