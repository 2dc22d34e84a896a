#include "policy/target.hpp"

#include <fmt/core.h>

#include <boost/locale/utf.hpp>

#include <algorithm>
#include <charconv>

#include "base/strings.hpp"
#include "policy/address.hpp"
#include "text/percent.hpp"

namespace sandhost::detail {
namespace {

constexpr size_t kMaxTargetBytes = 16384;
constexpr size_t kMaxMatchedPathBytes = 4096;
constexpr size_t kMaxHostBytes = 253;

void require(bool holds, const char* otherwise) {
  if (!holds) throw BadTarget(otherwise);
}

bool is_alphanumeric(char c) {
  return (c >= '0' && c <= '9') || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z');
}

bool is_control(char c) {
  return static_cast<unsigned char>(c) < ' ' || c == 0x7F;
}

// Splits `text` at each separator, keeping the empty parts.
std::vector<std::string_view> split_all(std::string_view text, char separator) {
  std::vector<std::string_view> all;
  for (size_t end = 0; end != std::string::npos; text.remove_prefix(end + 1)) {
    all.push_back(text.substr(0, end = text.find(separator)));
  }
  return all;
}

// Returns a path segment in its normal encoding. Servers disagree on what a backslash or a `;`
// means and on whether to decode twice, so a segment that any server could take for `..` is
// refused.
std::string normalize_segment(std::string_view raw, bool& has_encoded_slash) {
  const std::string decoded = percent_decoded(raw);
  require(std::ranges::none_of(decoded, is_control), "the path has a control character");
  require(decoded.find_first_of("\\;") == std::string::npos,
          "the path has a backslash or a `;`, which servers read in different ways");
  const std::string lower = lower_case(decoded);
  for (const char* twice : {"%2e", "%2f", "%5c", "%25"})
    require(lower.find(twice) == std::string::npos, "the path is encoded twice");
  std::string segment = text::percent_encode(decoded, kPlainInPath);
  if (decoded.find('/') == std::string::npos) return segment;
  has_encoded_slash = true;
  for (const std::string_view part : split_all(decoded, '/'))
    require(part != "." && part != "..", "the path hides a `..` behind %2F");
  return segment;
}

bool is_valid_utf8(std::string_view text) {
  namespace utf = boost::locale::utf;
  for (const char* at = text.begin(); at != text.end();) {
    if (!utf::is_valid_codepoint(utf::utf_traits<char>::decode(at, text.end()))) return false;
  }
  return true;
}

// Returns why a gateway would deny the target before it looked at any rule, or null.
const char* find_denial_reason(std::string_view text, const Target& target) {
  if (std::ranges::any_of(text, [](unsigned char c) { return c > 0x7F; }))
    return "the URL has a character outside ASCII that is not percent-encoded";
  if (text.size() - target.query.size() > kMaxMatchedPathBytes)
    return "the path is longer than 4 KiB";
  for (const auto& [key, value] : target.parameters) {
    if (!is_valid_utf8(key) || !is_valid_utf8(value)) return "the query is not UTF-8";
  }
  return nullptr;
}

}  // namespace

std::string percent_decoded(std::string_view encoded) {
  auto bytes = text::percent_decode(encoded);
  if (!bytes) throw BadTarget("a % is not followed by two hexadecimal digits");
  return std::move(*bytes);
}

Destination Destination::parse(std::string_view authority, uint16_t default_port) {
  Destination parsed{lower_case(authority), default_port};
  std::string& host = parsed.host;
  if (const size_t colon = host.find_last_of(":]");
      colon != std::string::npos && host[colon] == ':') {
    const auto read =
        std::from_chars(host.data() + colon + 1, host.data() + host.size(), parsed.port);
    require(read.ec == std::errc() && read.ptr == host.data() + host.size(),
            "the port is not a number");
    host.resize(colon);
  }
  require(parsed.port != 0, "it needs a port");
  if (host.starts_with('[') && host.ends_with(']')) {
    const auto address = IpAddress::parse(host.substr(1, host.size() - 2));
    require(address.has_value(), "the host is not an IPv6 address");
    parsed.was_respelled = host != "[" + address->text() + "]";
    host = address->text();
    return parsed;
  }
  parsed.was_respelled = host.ends_with('.');
  if (parsed.was_respelled) host.pop_back();
  const auto is_label = [](std::string_view label) {
    return !label.empty() && std::ranges::all_of(label, [](char c) {
      return is_alphanumeric(c) || c == '-' || c == '_';
    });
  };
  require(host.size() <= kMaxHostBytes && std::ranges::all_of(split_all(host, '.'), is_label),
          "the host is not a name or an address");
  return parsed;
}

std::string Destination::text() const {
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port)
                                             : fmt::format("[{}]:{}", host, port);
}

Target Target::parse(std::string_view text) {
  require(text.starts_with('/'), "the path does not begin with /");
  require(text.size() <= kMaxTargetBytes, "the URL is longer than 16 KiB");
  require(std::ranges::none_of(text, [](char c) { return is_control(c) || c == ' ' || c == '#'; }),
          "the URL has a space, a # or a control character");
  const size_t mark = std::min(text.find('?'), text.size());
  Target target{.query = std::string(text.substr(mark))};
  bool ends_in_slash = false;
  for (const std::string_view raw : split_all(text.substr(1, mark - 1), '/')) {
    const std::string segment = normalize_segment(raw, target.has_encoded_slash);
    ends_in_slash = segment.empty() || segment == "." || segment == "..";
    if (!ends_in_slash) target.path.append("/").append(segment);
    if (segment != "..") continue;
    require(!target.path.empty(), "the path leads above the root");
    target.path.resize(target.path.rfind('/'));
  }
  if (ends_in_slash) target.path += '/';

  std::string query = target.query.substr(target.query.empty() ? 0 : 1);
  std::ranges::replace(query, '+', ' ');
  for (const std::string_view pair : split_all(query, '&')) {
    const size_t equals = std::min(pair.find('='), pair.size());
    if (!pair.empty())
      target.parameters.emplace_back(
          percent_decoded(pair.substr(0, equals)),
          percent_decoded(pair.substr(std::min(equals + 1, pair.size()))));
  }
  target.denial_reason = find_denial_reason(text, target);
  return target;
}

std::string Target::text() const {
  return path + query;
}

Url Url::parse(std::string_view text) {
  const std::string scheme = lower_case(text.substr(0, text.find("://")));
  require(scheme.size() < text.size() && (scheme == "http" || scheme == "https"),
          "the URL must begin with http:// or https://");
  text.remove_prefix(scheme.size() + 3);
  const size_t end = std::min(text.find_first_of("/?"), text.size());
  const bool is_secure = scheme == "https";
  return {is_secure, Destination::parse(text.substr(0, end), is_secure ? 443 : 80),
          (text.substr(end, 1) == "/" ? "" : "/") + std::string(text.substr(end))};
}

}  // namespace sandhost::detail
