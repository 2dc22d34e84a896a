#include "policy/glob.hpp"

#include <algorithm>
#include <stdexcept>

namespace sandhost::detail {
namespace {

constexpr size_t kMaxPatternBytes = 4096;
constexpr int kMaxBraceDepth = 8;

// A gateway's matcher knows only the slash as a separator. To separate by dots, it replaces each
// slash with a NUL and each dot with "/./", in both the pattern and the text.
std::string with_slashes(std::string_view text, char separator) {
  if (separator == '/') return std::string(text);
  std::string changed;
  for (const char c : text) {
    if (c == separator) {
      changed += {'/', c, '/'};
    } else {
      changed += c == '/' ? '\0' : c;
    }
  }
  return changed;
}

bool is_in_ranges(std::string_view ranges, unsigned char byte) {
  for (size_t at = 0; at < ranges.size(); at += 2) {
    if (static_cast<unsigned char>(ranges[at]) <= byte &&
        byte <= static_cast<unsigned char>(ranges[at + 1]))
      return true;
  }
  return false;
}

}  // namespace

// Turns a pattern into tokens, and records its pitfalls.
class Glob::PatternParser {
 public:
  PatternParser(std::string text, char separator, Pitfalls& pitfalls)
      : text_(std::move(text)), separator_(separator), pitfalls_(pitfalls) {}

  // Reads tokens to the end of the pattern or, within braces, to the next comma or closing brace.
  Tokens read_sequence(int depth) {
    Tokens tokens;
    while (at_ < text_.size() && !(depth > 0 && (is_next(',') || is_next('}')))) {
      switch (const char c = text_[at_++]) {
        case '?': tokens.push_back({TokenKind::any_byte}); break;
        case '*': read_stars(tokens, depth); break;
        case '[': tokens.push_back(read_class()); break;
        case '{': tokens.push_back(read_alternatives(depth + 1)); break;
        case '}': throw std::invalid_argument("a } has no {");
        case '\\': tokens.push_back({TokenKind::literal, {take("it ends in a backslash")}}); break;
        default: tokens.push_back({TokenKind::literal, {c}});
      }
    }
    return tokens;
  }

 private:
  using TokenKind = Token::TokenKind;

  bool is_next(char c) const { return at_ < text_.size() && text_[at_] == c; }
  bool skip(char c) {
    const bool is_there = is_next(c);
    if (is_there) ++at_;
    return is_there;
  }
  char take(const char* if_at_end) {
    if (at_ == text_.size()) throw std::invalid_argument(if_at_end);
    return text_[at_++];
  }

  void read_stars(Tokens& tokens, int depth) {
    const bool begins_segment = tokens.empty() || text_[at_ - 2] == '/';
    if (!skip('*')) {
      pitfalls_.has_single_star = true;
      return tokens.push_back({TokenKind::star});
    }
    const bool ends_branch = depth > 0 && !tokens.empty() && (is_next(',') || is_next('}'));
    if (!begins_segment || !(at_ == text_.size() || is_next('/') || ends_branch)) {
      pitfalls_.has_partial_globstar = true;
      return tokens.push_back({TokenKind::star});
    }
    const bool is_last = !skip('/');
    const bool follows_only_folders = tokens.size() == 1 && tokens[0].kind == TokenKind::folders;
    if (tokens.empty())
      tokens.push_back({TokenKind::folders});
    else if (!follows_only_folders)
      tokens.push_back({is_last ? TokenKind::everything : TokenKind::folders});
    // A whole pattern of nothing but `**` segments matches everything.
    if (depth == 0 && at_ == text_.size() && tokens.size() == 1)
      tokens[0].kind = TokenKind::everything;
  }

  Token read_class() {
    Token token{.kind = TokenKind::byte_class, .is_negated = skip('!') || skip('^')};
    std::string& ranges = token.bytes;
    bool is_in_range = false;
    for (char c = 0; (c = take("a [ is not closed")) != ']' || ranges.empty();) {
      if (static_cast<unsigned char>(c) > 0x7F)
        throw std::invalid_argument("[...] can hold only ASCII; write the choices as {a,b}");
      pitfalls_.has_class_with_dot |= c == separator_ && c == '.';
      if (is_in_range) {
        ranges.back() = c;
        if (c < ranges[ranges.size() - 2]) throw std::invalid_argument("a range runs backwards");
        is_in_range = false;
      } else if (c == '-' && !ranges.empty()) {
        is_in_range = true;
      } else {
        ranges.append(2, c);
      }
    }
    if (is_in_range) ranges.append(2, '-');
    pitfalls_.has_class_with_slash |=
        separator_ == '/' && is_in_ranges(ranges, '/') != token.is_negated;
    return token;
  }

  Token read_alternatives(int depth) {
    if (depth > kMaxBraceDepth) throw std::invalid_argument("its braces are nested too deeply");
    Token token{TokenKind::alternatives};
    do {
      Tokens branch = read_sequence(depth);
      const bool is_empty = std::ranges::all_of(branch, [](const Token& each) {
        return each.kind == TokenKind::alternatives && each.branches.empty();
      });
      pitfalls_.has_empty_alternative |= is_empty;
      if (!is_empty) token.branches.push_back(std::move(branch));
    } while (take("a { is not closed") == ',');
    return token;
  }

  std::string text_;
  char separator_;
  Pitfalls& pitfalls_;
  size_t at_ = 0;
};

// Matches by dynamic programming: each token maps one set of positions in the text to the next.
class Glob::Matcher {
 public:
  // Element i says whether the tokens so far match the first i bytes of the text.
  using Reached = std::vector<char>;

  Matcher(std::string_view text, bool crosses_segments)
      : text_(text), crosses_segments_(crosses_segments) {}

  void advance(const Tokens& tokens, Reached& reached) const {
    for (const Token& token : tokens) {
      switch (token.kind) {
        case TokenKind::literal:
        case TokenKind::any_byte:
        case TokenKind::byte_class: take_one_byte(token, reached); break;
        case TokenKind::star:
        case TokenKind::folders:
        case TokenKind::everything: take_any_bytes(token.kind, reached); break;
        case TokenKind::alternatives: take_any_branch(token, reached);
      }
    }
  }

 private:
  using TokenKind = Token::TokenKind;

  bool is_in_segment(char c) const { return crosses_segments_ || c != '/'; }

  void take_one_byte(const Token& token, Reached& reached) const {
    for (size_t i = text_.size(); i > 0; --i) {
      const char c = text_[i - 1];
      reached[i] = reached[i - 1] && (token.kind == TokenKind::literal ? c == token.bytes[0]
                                      : token.kind == TokenKind::any_byte
                                          ? is_in_segment(c)
                                          : is_in_ranges(token.bytes, c) != token.is_negated);
    }
    reached[0] = 0;
  }

  void take_any_bytes(TokenKind kind, Reached& reached) const {
    bool is_running = false;
    for (size_t i = 1; i <= text_.size(); ++i) {
      const char c = text_[i - 1];
      is_running = (is_running || reached[i - 1]) && (kind != TokenKind::star || is_in_segment(c));
      reached[i] = reached[i] || (is_running && (kind != TokenKind::folders || c == '/'));
    }
  }

  void take_any_branch(const Token& token, Reached& reached) const {
    if (token.branches.empty()) return;
    Reached by_any(reached.size());
    for (const Tokens& branch : token.branches) {
      Reached by_this = reached;
      advance(branch, by_this);
      for (size_t i = 0; i < by_any.size(); ++i) by_any[i] = by_any[i] || by_this[i];
    }
    reached = std::move(by_any);
  }

  std::string_view text_;
  bool crosses_segments_;
};

Glob::Glob(std::string pattern, char separator)
    : pattern_(std::move(pattern)), separator_(separator) {
  if (pattern_.size() > kMaxPatternBytes)
    throw std::invalid_argument("it is longer than 4096 bytes");
  tokens_ = PatternParser(with_slashes(pattern_, separator), separator, pitfalls_).read_sequence(0);
}

bool Glob::matches(std::string_view text, bool crosses_segments) const {
  const std::string subject = with_slashes(text, separator_);
  Matcher::Reached reached(subject.size() + 1);
  reached[0] = 1;
  Matcher(subject, crosses_segments).advance(tokens_, reached);
  return reached.back();
}

}  // namespace sandhost::detail
