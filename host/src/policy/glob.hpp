#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace sandhost::detail {

// A pattern that matches what Rego's `glob.match` does in a gateway. `*` and `?` stop at
// the separator, and `**` crosses it where it is a whole segment. It has `[a-z]`, `[!a]`, `{a,b}`
// and `\`. Matching takes time in proportion to the two lengths' product, whatever the pattern.
class Glob {
 public:
  // Parts of a pattern that do not match what they seem to.
  struct Surprises {
    // Within a segment, `**` is no more than `*`.
    bool has_partial_globstar = false;
    // An empty alternative is ignored.
    bool has_empty_alternative = false;
    // A class such as `[!a]` matches a slash too.
    bool has_class_with_slash = false;
    // Where the separator is a dot, no class matches it.
    bool has_class_with_dot = false;
    bool has_single_star = false;
  };

  // The separator is '/' or '.'. Throws std::invalid_argument.
  Glob(std::string pattern, char separator);
  bool matches(std::string_view text) const { return matches(text, false); }
  // As `matches`, but `*` and `?` do not stop at the separator.
  bool matches_across_segments(std::string_view text) const { return matches(text, true); }
  const std::string& pattern() const { return pattern_; }
  const Surprises& surprises() const { return surprises_; }

 private:
  struct Token;
  using Tokens = std::vector<Token>;
  struct Token {
    enum class Kind : uint8_t {
      literal,
      any_byte,      // ?
      byte_class,    // [a-z]
      star,          // *
      folders,       // **/, which is nothing or ends in a slash
      everything,    // a final **
      alternatives,  // {a,b}
    };
    Kind kind = Kind::literal;
    // A literal's byte, or the first and last byte of each of a class's ranges.
    std::string bytes;
    bool is_negated = false;
    std::vector<Tokens> branches;
  };
  class Parser;
  class Matcher;
  bool matches(std::string_view text, bool crosses_segments) const;

  std::string pattern_;
  char separator_;
  Tokens tokens_;
  Surprises surprises_;
};

}  // namespace sandhost::detail
