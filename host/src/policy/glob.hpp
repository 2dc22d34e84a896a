#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace sandhost::detail {

// `*` and `?` stop at the separator, and `**` does not. It has `[a-z]`, `[!a]`, `{a,b}` and `\`.
// Matching takes time in proportion to the two lengths' product, whatever the pattern.
class Glob {
 public:
  // Throws std::invalid_argument.
  Glob(std::string pattern, char separator);
  bool matches(std::string_view text) const;
  const std::string& pattern() const { return pattern_; }

 private:
  std::string pattern_;
  char separator_;
  // With the braces multiplied out.
  std::vector<std::string> alternatives_;
};

}  // namespace sandhost::detail
