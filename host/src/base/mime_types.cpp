// Guesses a file's MIME type from its name.
#include <sandhost/text.hpp>

#include <array>
#include <utility>

#include "base/strings.hpp"

namespace sandhost {
namespace {

// The table is built in, so that a result does not depend on the machine's /etc/mime.types.
constexpr auto kMimeTypes = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"css", "text/css"},
    {"csv", "text/csv"},
    {"docx", "application/vnd.openxmlformats-officedocument.wordprocessingml.document"},
    {"gif", "image/gif"},
    {"gz", "application/gzip"},
    {"htm", "text/html"},
    {"html", "text/html"},
    {"ipynb", "application/x-ipynb+json"},
    {"jpeg", "image/jpeg"},
    {"jpg", "image/jpeg"},
    {"js", "text/javascript"},
    {"json", "application/json"},
    {"jsonl", "application/jsonl"},
    {"log", "text/plain"},
    {"md", "text/markdown"},
    {"mp3", "audio/mpeg"},
    {"mp4", "video/mp4"},
    {"parquet", "application/vnd.apache.parquet"},
    {"pdf", "application/pdf"},
    {"png", "image/png"},
    {"pptx", "application/vnd.openxmlformats-officedocument.presentationml.presentation"},
    {"py", "text/x-python"},
    {"sh", "text/x-shellscript"},
    {"svg", "image/svg+xml"},
    {"tar", "application/x-tar"},
    {"tsv", "text/tab-separated-values"},
    {"txt", "text/plain"},
    {"wav", "audio/wav"},
    {"webp", "image/webp"},
    {"xlsx", "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"},
    {"xml", "application/xml"},
    {"yaml", "application/yaml"},
    {"yml", "application/yaml"},
    {"zip", "application/zip"},
});

}  // namespace

std::string_view mime_type_of(std::string_view path) {
  const size_t dot = path.rfind('.');
  const std::string extension = dot == std::string::npos ? "" : lower_case(path.substr(dot + 1));
  for (const auto& [known, type] : kMimeTypes) {
    if (known == extension) return type;
  }
  return "application/octet-stream";
}

}  // namespace sandhost
