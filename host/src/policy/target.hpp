// Parses the URLs that a sandbox asks for into one normal form, which is both matched against the
// policy and sent to the server. The parsers are stricter than a general URL library's on purpose:
// they refuse anything that a server might read differently from the policy.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace sandhost::detail {

// Every parser in this file throws BadTarget. The message never quotes the input.
struct BadTarget : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The punctuation that a normalised path segment holds without percent-encoding.
inline constexpr std::string_view kPlainInPath = "-._~!$&'()*+,=:@";

// A server's host and port.
struct Destination {
  // Parses HOST or HOST:PORT. If `default_port` is zero, the port is required.
  static Destination parse(std::string_view authority, uint16_t default_port);
  // Returns HOST:PORT, with an IPv6 address in brackets.
  std::string text() const;
  bool operator==(const Destination& other) const {
    return host == other.host && port == other.port;
  }

  // The name or address, in lower case, with no brackets and no final dot.
  std::string host;
  uint16_t port = 0;
  // Whether `host` differs from what was written by more than its case. A gateway compares a host
  // as it was written, so a policy denies such a destination.
  bool was_respelled = false;
};

// The target of an HTTP request: its path and its query.
struct Target {
  // Parses /PATH or /PATH?QUERY.
  static Target parse(std::string_view text);
  // Returns the target to send to the server.
  std::string text() const;

  // The path, with no `.`, `..` or empty segment. Exactly those bytes are percent-encoded that are
  // not letters, digits or in kPlainInPath.
  std::string path;
  // Whether a segment holds %2F.
  bool has_encoded_slash = false;
  // Says why an endpoint with rules must deny this target whatever its rules are, or is null.
  const char* denial_reason = nullptr;
  // The query as it was written, including its `?`.
  std::string query;
  // The query's names and values, decoded and in order.
  std::vector<std::pair<std::string, std::string>> parameters;
};

// An absolute HTTP or HTTPS URL.
struct Url {
  // Parses a URL that begins with http:// or https://, and has no user name or password.
  static Url parse(std::string_view text);

  bool is_secure = false;
  Destination destination;
  // The rest of the URL, which begins with a slash. Target::parse has not checked it yet.
  std::string target;
};

// Returns `encoded` with each %XX replaced by its byte. Throws BadTarget if an escape is malformed.
std::string percent_decoded(std::string_view encoded);

}  // namespace sandhost::detail
