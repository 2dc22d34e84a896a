#include "policy/patterns.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <stdexcept>

#include "base/error_text.hpp"
#include "policy/address.hpp"
#include "policy/target.hpp"
#include "text/percent.hpp"

namespace sandhost::detail {
namespace {

constexpr std::string_view kMethodCharacters = "abcdefghijklmnopqrstuvwxyz0123456789-_";
constexpr std::array kUsualMethods{"*",     "get",     "head",   "post",  "put",
                                   "patch", "options", "delete", "trace", "websocket_text"};

bool has_any_of(std::string_view text, std::string_view characters) {
  return text.find_first_of(characters) != std::string::npos;
}

Glob compile_glob(const Node& node, std::string pattern, char separator) {
  try {
    return {std::move(pattern), separator};
  } catch (const std::invalid_argument& fault) {
    node.reject(quote(node.text) + " is not a pattern: " + fault.what());
  }
}

Glob read_path_glob(const Node& node) {
  if (!node.text.starts_with('/') && !node.text.starts_with("**"))
    node.reject("a path begins with / or **");
  for (const char* removed : {"//", "/./", "/../"}) {
    if ((node.text + (node.text.ends_with('.') ? "/" : "")).find(removed) != std::string::npos)
      node.reject(quote(node.text) + " never matches; write it with no `//`, `.` or `..` segment");
  }
  return compile_glob(node, node.text, '/');
}

// Detects a path such as /search?q=1. Its `?` would be a wildcard, because a request's path is
// matched without its query.
bool seems_to_have_query(std::string_view path) {
  const size_t mark = path.find('?');
  return mark != std::string::npos && path.find('=', mark) < path.find('/', mark);
}

std::string encoded_byte(char byte) {
  // A path holds `*` and `,` unencoded, but a pattern must escape them.
  if (byte == '*' || byte == ',') return {'\\', byte};
  return text::percent_encode({&byte, 1}, kPlainInPath);
}

}  // namespace

std::string encode_path_pattern(std::string_view pattern) {
  const auto is_hex = [&](size_t at) {
    return at < pattern.size() && std::isxdigit(static_cast<unsigned char>(pattern[at])) != 0;
  };
  std::string encoded;
  for (size_t at = 0; at < pattern.size(); ++at) {
    const char c = pattern[at];
    if (c == '%' && is_hex(at + 1) && is_hex(at + 2)) {
      encoded += encoded_byte(percent_decoded(pattern.substr(at, 3))[0]);
      at += 2;
    } else if (c == '\\' && at + 1 < pattern.size()) {
      const std::string literal =
          text::percent_encode(pattern.substr(++at, 1), "/-._~!$&'()*+,=:@");
      encoded += literal.size() == 1 ? '\\' + literal : literal;
    } else if (c == '[') {
      const size_t first = at + (has_any_of(pattern.substr(at + 1, 1), "!^") ? 2 : 1);
      const size_t close = std::min(pattern.find(']', first + 1), pattern.size() - 1);
      encoded += pattern.substr(at, close + 1 - at);
      at = close;
    } else if (c == '%' && has_any_of(pattern.substr(at + 1, 2), "*?[{")) {
      encoded += c;  // The wildcard that follows stands for the escape's digits.
    } else {
      encoded += has_any_of({&c, 1}, "/*?{},\\") ? std::string(1, c) : encoded_byte(c);
    }
  }
  return encoded;
}

void PatternReader::warn(const Node& node, const std::string& why) {
  warnings_.push_back(node.path + ": " + why);
}

void PatternReader::report_narrow(const Node& node, Use use, const std::string& why) {
  if (use == Use::restricts) node.reject(why);
  warn(node, why);
}

void PatternReader::report_pitfalls(const Node& node, const Glob& glob, char separator, Use use) {
  const Glob::Pitfalls& found = glob.pitfalls();
  const std::string shown = quote(node.text);
  if (found.has_partial_globstar) {
    report_narrow(node, use,
                  fmt::format("in {}, `**` stops at a `{}` as `*` does, since it is not a whole "
                              "segment; write it as one, as in {}",
                              shown, separator,
                              separator == '/' ? "the two rules /admin* and /admin*/**"
                                               : "{any: ['a*', 'a*.**']}"));
  }
  if (found.has_empty_alternative) {
    report_narrow(node, use,
                  fmt::format("the empty alternative in {} is ignored; write each choice out, as "
                              "in {{abc,abcd}} for abc{{,d}}",
                              shown));
  }
  if (found.has_class_with_dot)
    report_narrow(node, use, "in " + shown + ", [...] cannot match a dot; write it as in {a,b,.}");
  if (found.has_class_with_slash && use == Use::permits)
    warn(node, "in " + shown + ", [...] matches a `/` too; to stop that, write it as in [!a/]");
}

Glob PatternReader::host(const Node& node) {
  const std::string host = lower_case(node.text);
  if (const auto address = IpAddress::parse(host)) {
    if (is_blocked_everywhere(*address)) {
      warn(node, "no rule can allow a loopback or link-local address");
    } else if (classify(*address) == AddressClass::forbidden) {
      node.reject("no rule can allow a multicast or metadata address; take this endpoint out");
    }
    if (address->text() != host) node.reject("write this address as " + quote(address->text()));
    return {host, '.'};
  }
  if (host.empty() ||
      host.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_.*") != std::string::npos) {
    node.reject(quote(node.text) +
                " is not a host; give a name alone, with no scheme, port or path");
  }
  if (host.starts_with('.') || host.ends_with('.') || host.find("..") != std::string::npos) {
    node.reject(quote(node.text) +
                " has an empty label; write it as in example.com, or **.example.com for all below");
  }
  if (host.find('*') == std::string::npos) return compile_glob(node, host, '.');
  if (std::ranges::count(host, '.') < 2 || host.rfind('*') > host.rfind('.', host.rfind('.') - 1)) {
    node.reject(quote(node.text) + " is too wide; name the last two labels, as in *.example.com");
  }
  for (size_t star = host.find('*', host.starts_with("**.") ? 2 : 0); star != std::string::npos;
       star = host.find('*', star + 1)) {
    if (host[star + 1] == '*' || (star > host.find('.') && host.substr(star - 1, 3) != ".*.")) {
      node.reject("`**` can only be the whole first label, and a later `*` only a whole label");
    }
  }
  return compile_glob(node, host, '.');
}

Glob PatternReader::binary(const Node& node, Use use) {
  Glob glob = read_path_glob(node);
  if (!has_any_of(node.text, "*") && has_any_of(node.text, "?[{\\")) {
    node.reject("a program's path is a pattern only if it has a `*`, so " + quote(node.text) +
                " never matches; list each path, or use `*`");
  }
  report_pitfalls(node, glob, '/', use);
  return glob;
}

Glob PatternReader::rule_path(const Node& node, Use use) {
  Glob glob = read_path_glob(node);
  if (has_any_of(node.text, ";"))
    node.reject("no path with a `;` is matched or sent on; write the rule without that part");
  const auto is_never_plain = [](char c) {
    return text::percent_encode({&c, 1}, "/%-._~!$&'()*+,=:@?[]{}^\\").size() > 1;
  };
  const std::string encoded = encode_path_pattern(node.text);
  if (std::ranges::any_of(encoded, is_never_plain)) {
    node.reject(
        "a path is matched in its encoded form, which [...] cannot hold; write the choices "
        "as in {%20,_}");
  }
  if (encoded != node.text) {
    report_narrow(node, use,
                  fmt::format("a gateway never matches {}, since it matches a path in its encoded "
                              "form; write {}",
                              quote(node.text), quote(encoded)));
    glob = compile_glob(node, encoded, '/');
  }
  if (seems_to_have_query(node.text))
    report_narrow(node, use, "a path is matched without its query; put that under `query`");
  report_pitfalls(node, glob, '/', use);
  return glob;
}

// A gateway matches an endpoint's path with two different glob libraries, so only the syntax that
// they share is accepted.
Glob PatternReader::endpoint_path(const Node& node, Use use) {
  const std::string& text = node.text;
  if (text != "**" && !text.starts_with('/')) node.reject("an endpoint's path begins with /");
  if (has_any_of(text, "{[\\")) {
    node.reject(
        "an endpoint's path can have `*`, `?` and `**`, but no {...}, [...] or backslash; "
        "give each path an endpoint of its own, or put the pattern in `rules`");
  }
  if (text.ends_with("**/")) node.reject("write this without its last `/`");
  if (text.ends_with("/**") &&
      has_any_of(std::string_view(text).substr(0, text.size() - 3), "*?")) {
    node.reject(
        "in an endpoint's path, what comes before a final /** cannot be a pattern; write "
        "it out, or put the pattern in `rules`");
  }
  Glob glob = rule_path(node, use);
  report_pitfalls(node, glob, '/', Use::restricts);
  return glob;
}

Glob PatternReader::value(const Node& node, Use use) {
  if (node.kind != Node::Shape::scalar) node.reject("this must be a pattern");
  Glob glob = compile_glob(node, node.text, '.');
  report_pitfalls(node, glob, '.', use);
  return glob;
}

void PatternReader::check_matcher_shape(const Node& node) {
  const Node& any = node["any"];
  if (node.kind != Node::Shape::scalar &&
      (node.children.size() != 1 || (node["glob"].kind != Node::Shape::scalar &&
                                     (any.kind != Node::Shape::list || any.children.empty())))) {
    node.reject("this must be a pattern, or {any: [patterns]}");
  }
}

std::vector<Glob> PatternReader::matcher(const Node& node, Use use) {
  check_matcher_shape(node);
  const Node& any = node["any"];
  const bool is_plain = node.kind == Node::Shape::scalar;
  std::vector<Glob> all;
  if (any.is_null()) {
    const Node& only = is_plain ? node : node["glob"];
    if (only.text.empty()) only.reject("an empty pattern never matches; write {any: ['']}");
    all.push_back(value(only, use));
  }
  for (const Node& each : any.children) all.push_back(value(each, use));
  if (use == Use::restricts && all.size() == 1 && all[0].pattern() == "*")
    node.reject("`*` stops at a dot, so a value such as a.b would pass; write '**' for any value");
  if (use == Use::restricts && all.size() == 1 && all[0].pitfalls().has_single_star)
    warn(node, "`*` stops at a dot; to deny more, write it as in {any: ['a*', 'a*.**']}");
  return all;
}

std::string PatternReader::method(const Node& node, Use use) {
  std::string name = lower_case(node.text);
  if (name == "any" || name == "all" ||
      (name != "*" && name.find_first_not_of(kMethodCharacters) != std::string::npos)) {
    report_narrow(
        node, use,
        quote(node.text) + " never matches; write one method in each rule, or '*' for all of them");
  } else if (std::ranges::count(kUsualMethods, name) == 0) {
    warn(node, quote(node.text) + " is not one of HTTP's usual methods; check its spelling");
  }
  return name;
}

}  // namespace sandhost::detail
