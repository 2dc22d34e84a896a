// The parts of a URL, in the one form that is both matched and sent on. Parsers throw BadTarget.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <vector>

namespace sandhost::detail {

struct BadTarget : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// What a path holds unencoded, beside letters, digits and its slashes.
inline constexpr std::string_view kPlainInPath = "-._~!$&'()*+,=:@";

struct Destination {
  // HOST or HOST:PORT. A `usual_port` of zero means that one is required.
  static Destination parse(std::string_view authority, uint16_t usual_port);
  std::string text() const;
  bool operator==(const Destination& other) const {
    return host == other.host && port == other.port;
  }

  // In lower case, with no brackets and no dot at its end.
  std::string host;
  uint16_t port = 0;
  // The host was written in another form, by more than its case. A gateway compares it as written.
  bool was_respelled = false;
};

struct Target {
  // /PATH?QUERY
  static Target parse(std::string_view text);
  // What goes upstream.
  std::string text() const;

  // Encoded wherever it must be and nowhere else, with no `.`, `..` or empty segment.
  std::string path;
  bool has_encoded_slash = false;
  // Why no endpoint with rules may be sent it, or null.
  const char* objection = nullptr;
  // As it came, with its `?`.
  std::string query;
  std::vector<std::pair<std::string, std::string>> parameters;
};

struct Url {
  // http:// or https://
  static Url parse(std::string_view text);

  bool is_secure = false;
  Destination destination;
  std::string target;
};

std::string percent_decoded(std::string_view text);
// Characters in `kept` stay as they are, beside letters and digits.
std::string percent_encoded(std::string_view text, std::string_view kept);

}  // namespace sandhost::detail
