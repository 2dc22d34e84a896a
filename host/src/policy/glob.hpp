// Glob patterns for a policy's hosts, paths and values.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace sandhost::detail {

// A pattern that matches exactly what Rego's `glob.match` matches in a gateway. `*` and `?` stop at
// the separator, and `**` crosses it when it is a whole segment. The syntax also has `[a-z]`,
// `[!a]`, `{a,b}` and backslash escapes. Matching never backtracks: its time is at most
// proportional to the pattern's length times the text's.
class Glob {
 public:
  // Records the constructs in a pattern that do not match what they seem to.
  struct Pitfalls {
    // A `**` that is only part of a segment matches no more than `*` does.
    bool has_partial_globstar = false;
    // An empty alternative is ignored.
    bool has_empty_alternative = false;
    // A class such as `[!a]` matches a slash too.
    bool has_class_with_slash = false;
    // A class cannot match a dot when the dot is the separator.
    bool has_class_with_dot = false;
    // A `*` stops at the separator, which is easy to forget when that is a dot.
    bool has_single_star = false;
  };

  // `separator` is '/' or '.'. Throws std::invalid_argument if the pattern is malformed.
  Glob(std::string pattern, char separator);
  // Returns whether the pattern matches the whole of `text`.
  bool matches(std::string_view text) const { return matches(text, false); }
  // Works as `matches` does, except that `*` and `?` do not stop at the separator.
  bool matches_across_segments(std::string_view text) const { return matches(text, true); }
  const std::string& pattern() const { return pattern_; }
  const Pitfalls& pitfalls() const { return pitfalls_; }

 private:
  struct Token;
  using Tokens = std::vector<Token>;
  struct Token {
    enum class TokenKind : uint8_t {
      literal,
      any_byte,      // ?
      byte_class,    // [a-z]
      star,          // *
      folders,       // **/, which matches any number of whole segments
      everything,    // a final **
      alternatives,  // {a,b}
    };
    TokenKind kind = TokenKind::literal;
    // A literal holds its byte here. A class holds the first and the last byte of each range.
    std::string bytes;
    bool is_negated = false;
    std::vector<Tokens> branches;
  };
  class PatternParser;
  class Matcher;
  bool matches(std::string_view text, bool crosses_segments) const;

  std::string pattern_;
  char separator_;
  Tokens tokens_;
  Pitfalls pitfalls_;
};

}  // namespace sandhost::detail
