#include "base/json.hpp"

#include <sandhost/text.hpp>

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include <algorithm>

#include "base/error_text.hpp"

namespace sandhost::detail {
namespace {

constexpr int kMaxNesting = 64;

[[noreturn]] void reject_json(const std::string& why) {
  throw Error(ErrorCode::bad_request, why);
}

// Copying and printing a JSON value recurse, so deep nesting could overflow the stack.
void check_nesting(std::string_view text) {
  int depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (in_string) {
      i += c == '\\' ? 1 : 0;
      in_string = c != '"';
    } else if (c == '"') {
      in_string = true;
    } else if (c == ']' || c == '}') {
      --depth;
    } else if ((c == '[' || c == '{') && ++depth > kMaxNesting) {
      reject_json(fmt::format("the JSON is nested more than {} deep", kMaxNesting));
    }
  }
}

}  // namespace

nlohmann::json parse_json(std::string_view text) {
  if (text.size() > kMaxJsonBytes) {
    reject_json("the JSON is longer than " + describe_size(kMaxJsonBytes));
  }
  check_nesting(text);
  try {
    return nlohmann::json::parse(text);
  } catch (const nlohmann::json::parse_error& error) {
    // The library's message goes on to quote the text, which may be code.
    std::string_view why = error.what();
    why = why.substr(0, why.find("; last read"));
    why.remove_prefix(std::min(why.find(" - "), why.size() - 3) + 3);
    reject_json(fmt::format("invalid JSON at byte {}: {}", error.byte, why));
  } catch (const nlohmann::json::exception&) {
    reject_json("invalid JSON: a number is out of range");
  }
}

std::string merge_json(std::string_view base, std::string_view overrides) {
  nlohmann::json merged = parse_json(base);
  merged.merge_patch(parse_json(overrides));
  return merged.dump();
}

}  // namespace sandhost::detail
