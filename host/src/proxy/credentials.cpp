#include "proxy/credentials.hpp"

#include <fmt/core.h>
#include <sandhost/text.hpp>

#include <algorithm>
#include <cstring>

#include "base/strings.hpp"

namespace sandhost::detail {
namespace {

bool replace_all(std::string& text, const std::string& old, const std::string& replacement) {
  size_t at = text.find(old);
  const bool found = at != std::string::npos;
  for (; at != std::string::npos; at = text.find(old, at + replacement.size()))
    text.replace(at, old.size(), replacement);
  return found;
}

// What an Authorization of the Basic kind holds, which is how git and pip send a token.
std::optional<std::string> basic_pair(const std::string& value) {
  try {
    if (lower_case(value.substr(0, 6)) == "basic ") return decode_base64(value.substr(6));
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): then it hides no placeholder
  }
  return std::nullopt;
}

// Returns whether the request had the placeholder.
bool swap_in(Head& request, const std::string& placeholder, const std::string& secret,
             Scrubber& scrubber) {
  const size_t mark = std::min(request.target.find('?'), request.target.size());
  std::string query = request.target.substr(mark);
  bool found = replace_all(query, placeholder, percent_encoded(secret, "-._~"));
  request.target.replace(mark, std::string::npos, query);
  for (auto& [name, value] : request.fields) {
    if (auto pair = basic_pair(value); pair && replace_all(*pair, placeholder, secret)) {
      scrubber.add(encode_base64(*pair));
      value = "Basic " + encode_base64(*pair);
      found = true;
    } else {
      found |= replace_all(value, placeholder, secret);
    }
  }
  return found;
}

}  // namespace

void Scrubber::scrub(std::string& text) const {
  for (const std::string& secret : secrets_) {
    for (char* at = text.data();
         (at = static_cast<char*>(
              ::memmem(at, text.data() + text.size() - at, secret.data(), secret.size())));) {
      at = std::fill_n(at, secret.size(), '*');
    }
  }
}

std::string Scrubber::pass(std::string_view piece, bool is_last) {
  std::string text = std::move(held_.append(piece));
  scrub(text);
  size_t kept = 0;
  for (const std::string& secret : secrets_) {
    for (size_t length = std::min(secret.size() - 1, text.size()); length > kept && !is_last;
         --length) {
      if (text.ends_with(std::string_view(secret).substr(0, length))) kept = length;
    }
  }
  held_ = text.substr(text.size() - kept);
  text.resize(text.size() - kept);
  return text;
}

std::string apply_credentials(const std::vector<Credential>& credentials,
                              const Destination& destination, bool is_secure,
                              const std::string& path, Head& request, Scrubber& scrubber) {
  for (const Credential& credential : credentials) {
    bool is_for_server = false;
    bool is_for_request = false;
    for (const Credential::Scope& scope : credential.scopes) {
      if (scope.port != destination.port || !scope.host.matches(destination.host)) continue;
      is_for_server = true;
      is_for_request |= scope.is_secure == is_secure && scope.path.matches(path);
    }
    const std::string secret = is_for_server ? credential.read() : "";
    if (is_for_server) {
      scrubber.add(secret);
      if (const std::string encoded = percent_encoded(secret, "-._~"); encoded != secret)
        scrubber.add(encoded);
    }
    if (swap_in(request, credential.placeholder(), secret, scrubber) && !is_for_request) {
      return fmt::format("the credential {} is not for this endpoint", credential.name);
    }
  }
  if (scrubber.is_idle()) return {};
  // A secret could not be found in a compressed answer.
  request.remove("accept-encoding");
  request.remove("sec-websocket-extensions");
  request.fields.emplace_back("Accept-Encoding", "identity");
  return {};
}

}  // namespace sandhost::detail
