#include "policy/glob.hpp"

#include <algorithm>
#include <stdexcept>

namespace sandhost::detail {
namespace {

constexpr size_t kMaxAlternatives = 64;
constexpr size_t kMaxPatternBytes = 4096;

// Where the element that begins at `at` ends.
size_t end_of_element(std::string_view pattern, size_t at) {
  if (pattern[at] == '*') return std::min(pattern.find_first_not_of('*', at), pattern.size());
  if (pattern[at] == '\\' && at + 1 == pattern.size())
    throw std::invalid_argument("it ends in a backslash");
  if (pattern[at] != '[') return at + (pattern[at] == '\\' ? 2 : 1);
  const size_t close = pattern.find(']', at + (pattern.substr(at + 1, 1) == "!" ? 3 : 2));
  if (close == std::string::npos) throw std::invalid_argument("a [ is not closed");
  return close + 1;
}

void multiply_out(const std::string& pattern, std::vector<std::string>& all) {
  std::vector<size_t> marks;
  for (size_t at = 0; at < pattern.size(); at = end_of_element(pattern, at)) {
    const char c = pattern[at];
    if (c == '{' && !marks.empty()) throw std::invalid_argument("braces cannot be nested");
    if (c == '{' || (!marks.empty() && (c == ',' || c == '}'))) marks.push_back(at);
    if (c != '}' || marks.empty()) continue;
    for (size_t i = 0; i + 1 < marks.size(); ++i) {
      multiply_out(pattern.substr(0, marks[0])
                       .append(pattern, marks[i] + 1, marks[i + 1] - marks[i] - 1)
                       .append(pattern, at + 1),
                   all);
    }
    return;
  }
  if (!marks.empty()) throw std::invalid_argument("a { is not closed");
  if (all.size() == kMaxAlternatives)
    throw std::invalid_argument("it has more than 64 alternatives");
  all.push_back(pattern);
}

bool takes(std::string_view element, char c, char separator) {
  if (element == "?") return c != separator;
  if (element[0] != '[') return c == element.back();
  const bool is_negated = element[1] == '!';
  const std::string_view set = element.substr(1 + is_negated, element.size() - 2 - is_negated);
  bool is_in = false;
  for (size_t i = 0; i < set.size(); ++i) {
    const auto low = static_cast<unsigned char>(set[i]);
    if (i + 2 < set.size() && set[i + 1] == '-') i += 2;
    is_in |= low <= static_cast<unsigned char>(c) &&
             static_cast<unsigned char>(c) <= static_cast<unsigned char>(set[i]);
  }
  return is_in != is_negated && c != separator;
}

bool matches_one(std::string_view pattern, std::string_view text, char separator) {
  // Whether the pattern so far matches the text up to each place.
  std::vector<char> reached(text.size() + 1);
  reached[0] = 1;
  for (size_t at = 0; at < pattern.size();) {
    const std::string_view element = pattern.substr(at, end_of_element(pattern, at) - at);
    // In a path, "/**/" stands for any number of folders, and none.
    const bool is_folders = separator == '/' && at > 0 && pattern.substr(at - 1, 4) == "/**/";
    at += element.size() + (is_folders ? 1 : 0);
    if (element[0] != '*') {
      for (size_t i = text.size(); i > 0; --i)
        reached[i] = reached[i - 1] && takes(element, text[i - 1], separator);
      reached[0] = 0;
      continue;
    }
    bool is_running = false;
    for (size_t i = 1; i <= text.size(); ++i) {
      is_running =
          (is_running || reached[i - 1]) && (element.size() > 1 || text[i - 1] != separator);
      reached[i] = reached[i] || (is_running && (!is_folders || text[i - 1] == '/'));
    }
  }
  return reached.back();
}

}  // namespace

Glob::Glob(std::string pattern, char separator)
    : pattern_(std::move(pattern)), separator_(separator) {
  if (pattern_.size() > kMaxPatternBytes)
    throw std::invalid_argument("it is longer than 4096 bytes");
  multiply_out(pattern_, alternatives_);
}

bool Glob::matches(std::string_view text) const {
  return std::ranges::any_of(
      alternatives_, [&](const std::string& each) { return matches_one(each, text, separator_); });
}

}  // namespace sandhost::detail
