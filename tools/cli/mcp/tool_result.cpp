#include "mcp/tool_result.hpp"

#include <sandhost/text.hpp>

#include <algorithm>
#include <optional>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "text/percent.hpp"

namespace sandhost::cli::mcp {
namespace {

constexpr size_t kMaxListedFiles = 2000;
// The TypeScript SDK's client ends the connection once it holds 10 MiB of unparsed input.
constexpr size_t kMaxContentBytes = (size_t{10} << 20) - (size_t{256} << 10);

bool is_picture(std::string_view mime_type) {
  return mime_type == "image/png" || mime_type == "image/jpeg" || mime_type == "image/gif" ||
         mime_type == "image/webp";
}

// Returns whether `bytes` is UTF-8 with no NUL. Json::dump throws for invalid UTF-8.
bool is_text(const std::string& bytes) {
  try {
    return bytes.find('\0') == std::string::npos && !Json(bytes).dump().empty();
  } catch (const Json::type_error&) {
    return false;
  }
}

Json file_blocks(const std::string& path, const std::string& content, size_t offset,
                 Renderer& renderer) {
  const std::string_view mime_type = mime_type_of(path);
  if (is_picture(mime_type)) {
    return renderer.render(
        {.displays = {Display{{std::string(mime_type), encode_base64(content)}}}});
  }
  if (is_text(content)) return renderer.render_file(content, offset);
  const std::string uri = "sandbox:///" + text::percent_encode(path, "./-_");
  const Json resource{{"uri", uri}, {"mimeType", mime_type}, {"blob", encode_base64(content)}};
  return Json::array({{{"type", "resource"}, {"resource", resource}}});
}

std::string describe_listing(const std::vector<Entry>& entries) {
  std::string text;
  for (size_t i = 0; i < std::min(entries.size(), kMaxListedFiles); ++i) {
    const Entry& entry = entries[i];
    text += entry.path + (entry.kind == Entry::Kind::directory
                              ? "/\n"
                              : " (" + std::to_string(entry.size) + " bytes)\n");
  }
  if (entries.size() > kMaxListedFiles) {
    text += "and " + std::to_string(entries.size() - kMaxListedFiles) + " more\n";
  }
  return text.empty() ? "(empty)" : text;
}

// Returns what a successful call on a file gives, or nothing for any other action.
std::optional<Json> file_call_blocks(const ToolAction& call, const Result& result,
                                     Renderer& renderer) {
  if (const auto* read = std::get_if<ReadFile>(&call.action)) {
    return file_blocks(read->path, result.out, call.offset, renderer);
  }
  if (const auto* write = std::get_if<WriteFile>(&call.action)) {
    return Json::array({text_block("wrote " + std::to_string(write->content.size()) + " bytes to " +
                                   write->path)});
  }
  if (std::holds_alternative<ListFiles>(call.action)) {
    return renderer.render_listing(describe_listing(result.entries));
  }
  return std::nullopt;
}

// Drops the blocks that do not fit in one message, and adds a note if there were any.
void drop_oversized_blocks(Json& content) {
  Json kept = Json::array();
  size_t room = kMaxContentBytes;
  for (Json& block : content) {
    const size_t size = serialize(block).size() + 1;
    if (size > room) continue;
    room -= size;
    kept.push_back(std::move(block));
  }
  if (kept.size() < content.size()) {
    kept.push_back(
        text_block("Note: some output was left out, because a result must be under 10MiB; ask for "
                   "less at a time"));
  }
  content = std::move(kept);
}

}  // namespace

Json tool_result(const ToolAction& call, const Result& result, Renderer& renderer) {
  std::optional<Json> blocks =
      result.ok() ? file_call_blocks(call, result, renderer) : std::nullopt;
  const bool lacks_warnings = blocks && !result.warnings.empty();
  Json content = blocks ? std::move(*blocks) : renderer.render(result);
  if (lacks_warnings) content.push_back(renderer.render({.warnings = result.warnings}).at(0));
  drop_oversized_blocks(content);
  return {{"content", std::move(content)}, {"isError", !result.ok()}};
}

Json tool_error(const std::string& message) {
  return {{"content", Json::array({text_block(message)})}, {"isError", true}};
}

}  // namespace sandhost::cli::mcp
