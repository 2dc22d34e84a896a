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

constexpr size_t kMaxNamedFiles = 50;
constexpr size_t kMaxListedFiles = 2000;
// The TypeScript SDK's client ends the connection once it holds 10 MiB of unparsed input.
constexpr size_t kMaxContentBytes = (size_t{10} << 20) - (size_t{256} << 10);

Json text_block(std::string text) {
  return {{"type", "text"}, {"text", std::move(text)}};
}

Json image_block(std::string_view mime_type, std::string base64) {
  return {{"type", "image"}, {"mimeType", mime_type}, {"data", std::move(base64)}};
}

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

Json file_block(const std::string& path, const std::string& content) {
  const std::string_view mime_type = mime_type_of(path);
  if (is_picture(mime_type)) return image_block(mime_type, encode_base64(content));
  if (is_text(content)) return text_block(content);
  const std::string uri = "sandbox:///" + text::percent_encode(path, "./-_");
  return {{"type", "resource"},
          {"resource", {{"uri", uri}, {"mimeType", mime_type}, {"blob", encode_base64(content)}}}};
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

// Returns one text block with the output, errors and notes, and then a block for each picture.
Json run_content(const Result& result) {
  std::string text = result.out;
  const auto add = [&](const std::string& paragraph) {
    text += (text.empty() || text.ends_with('\n') ? "" : "\n") + paragraph;
  };
  Json content = Json::array();
  for (const Display& display : result.displays) {
    const auto picture =
        std::ranges::find_if(display, [](const auto& each) { return is_picture(each.first); });
    if (picture != display.end()) {
      content.push_back(image_block(picture->first, picture->second));
    } else if (!display.empty()) {
      add(display.contains("text/plain") ? display.at("text/plain") : display.begin()->second);
    }
  }
  if (!result.err.empty()) add("stderr:\n" + result.err);
  if (result.error) {
    const Failure& error = *result.error;
    if (!error.traceback.empty()) add(error.traceback);
    if (error.traceback.empty() || result.status != Status::error) {
      add(error.name + ": " + error.message);
    }
  } else if (result.exit_code.value_or(0) != 0) {
    add("exit code " + std::to_string(result.exit_code.value_or(0)));
  }
  for (size_t i = 0; i < std::min(result.files.size(), kMaxNamedFiles); ++i) {
    add("wrote " + result.files[i].path);
  }
  if (result.files.size() > kMaxNamedFiles) {
    add("and " + std::to_string(result.files.size() - kMaxNamedFiles) + " more files");
  }
  for (size_t i = 0; i < std::min(result.deleted.size(), kMaxNamedFiles); ++i) {
    add("deleted " + result.deleted[i]);
  }
  if (result.deleted.size() > kMaxNamedFiles) {
    add("and deleted " + std::to_string(result.deleted.size() - kMaxNamedFiles) + " more files");
  }
  for (const std::string& warning : result.warnings) add("note: " + warning);
  for (const Denial& denial : result.denials) add("denied by policy: " + denial.reason);
  if (!text.empty() || content.empty()) {
    content.insert(content.begin(), text_block(text.empty() ? "(no output)" : text));
  }
  return content;
}

// Returns what a successful call on a file gives, or nothing for any other action.
std::optional<Json> file_call_block(const Action& action, const Result& result) {
  if (const auto* read = std::get_if<ReadFile>(&action)) return file_block(read->path, result.out);
  if (const auto* write = std::get_if<WriteFile>(&action))
    return text_block("wrote " + std::to_string(write->content.size()) + " bytes to " +
                      write->path);
  if (std::holds_alternative<ListFiles>(action))
    return text_block(describe_listing(result.entries));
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
        text_block("note: some output was left out, because a result must be under 10MiB; ask for "
                   "less at a time"));
  }
  content = std::move(kept);
}

}  // namespace

Json tool_result(const Action& action, const Result& result) {
  const std::optional<Json> block = result.ok() ? file_call_block(action, result) : std::nullopt;
  Json content = block ? Json::array({*block}) : run_content(result);
  if (block) {
    for (const std::string& warning : result.warnings)
      content.push_back(text_block("note: " + warning));
  }
  drop_oversized_blocks(content);
  return {{"content", std::move(content)}, {"isError", !result.ok()}};
}

Json tool_error(const std::string& message) {
  return {{"content", Json::array({text_block(message)})}, {"isError", true}};
}

}  // namespace sandhost::cli::mcp
