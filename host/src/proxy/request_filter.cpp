#include "proxy/request_filter.hpp"

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include "text/base64.hpp"
#include "text/percent.hpp"

namespace sandhost::detail {
namespace {

// Some servers would obey these fields in place of the method or the path that was checked.
constexpr std::array kOverrideFields{"x-http-method-override", "x-http-method", "x-method-override",
                                     "x-original-url", "x-rewrite-url"};

// Decides on a request whose connection the policy allows, and normalises its target.
Verdict check_head(bool has_credentials, HttpHead& request, FilteredRequest& filtered) {
  const HttpOrigin& origin = filtered.origin;
  const std::string host = request.field("host");
  // Many sites can share one address, and the Host field chooses among them.
  if (!host.empty() && Destination::parse(host, origin.destination.port) != origin.destination) {
    return {.reason = "its Host header names another server than " + origin.destination.text()};
  }
  if (host.empty()) {
    request.remove("host");
    request.fields.emplace_back("Host", origin.destination.text());
  }
  if (lower_case(request.method) == "connect")
    return {.reason = "a tunnel cannot be opened within another"};

  Verdict verdict = filtered.grant.verdict;
  if (filtered.grant.has_rules() || has_credentials) {
    try {
      const Target target = Target::parse(request.target);
      filtered.path = target.path;
      verdict = filtered.grant.check_request(request.method, target);
      request.target = target.text();
    } catch (const BadTarget& fault) {
      if (filtered.grant.has_rules()) return {.reason = fault.what()};
      // An empty path matches no credential that is limited to certain paths.
      filtered.path.clear();
    }
  }
  for (const auto& field : request.fields) {
    std::string name = lower_case(field.first);
    // CGI and the interfaces derived from it treat `_` and `-` in a field's name alike.
    std::ranges::replace(name, '_', '-');
    if (filtered.grant.has_rules() && std::ranges::count(kOverrideFields, name) > 0)
      return {.reason = "the header " + name + " would get round the rules"};
  }
  return verdict;
}

// Replaces every occurrence of `old`, and returns whether there was one.
bool replace_all(std::string& text, const std::string& old, const std::string& replacement) {
  size_t at = text.find(old);
  const bool found = at != std::string::npos;
  for (; at != std::string::npos; at = text.find(old, at + replacement.size()))
    text.replace(at, old.size(), replacement);
  return found;
}

// Returns the "USER:PASSWORD" in a Basic authorization, which is how git and pip send a token.
std::optional<std::string> decode_basic_auth(std::string_view value) {
  if (lower_case(value.substr(0, 6)) != "basic ") return std::nullopt;
  return text::decode_base64(value.substr(6));
}

// Replaces `placeholder` in the query and the header fields, and returns whether it was there.
bool substitute(HttpHead& request, const std::string& placeholder, const std::string& secret,
                Scrubber& scrubber) {
  const size_t mark = std::min(request.target.find('?'), request.target.size());
  std::string query = request.target.substr(mark);
  bool found = replace_all(query, placeholder, text::percent_encode(secret));
  request.target.replace(mark, std::string::npos, query);
  for (auto& [name, value] : request.fields) {
    if (auto pair = decode_basic_auth(value); pair && replace_all(*pair, placeholder, secret)) {
      scrubber.add(text::encode_base64(*pair));
      value = "Basic " + text::encode_base64(*pair);
      found = true;
    } else {
      found |= replace_all(value, placeholder, secret);
    }
  }
  return found;
}

}  // namespace

FilteredRequest filter_request(const Policy& policy, const std::vector<Credential>& credentials,
                               const Strings& binaries, const std::optional<HttpOrigin>& tunnel,
                               HttpHead& request) {
  FilteredRequest filtered;
  if (!request.target.starts_with('/')) {
    Url url = Url::parse(request.target);
    if (tunnel && url.destination != tunnel->destination)
      throw BadTarget("its URL names another server than its tunnel");
    filtered.origin = tunnel.value_or(HttpOrigin{url.destination, url.is_secure});
    request.target = std::move(url.target);
  } else {
    filtered.origin = tunnel ? *tunnel : HttpOrigin{Destination::parse(request.field("host"), 80)};
  }
  filtered.path = request.target.substr(0, request.target.find('?'));
  filtered.grant = policy.grant(binaries, filtered.origin.destination);
  filtered.verdict = filtered.grant.verdict.is_allowed
                         ? check_head(!credentials.empty(), request, filtered)
                         : filtered.grant.verdict;
  return filtered;
}

void apply_credentials(const std::vector<Credential>& credentials, const Strings& secrets,
                       HttpHead& request, FilteredRequest& filtered) {
  const auto& [destination, is_secure] = filtered.origin;
  Scrubber& scrubber = filtered.scrubber;
  for (size_t index = 0; index < credentials.size(); ++index) {
    const Credential& credential = credentials[index];
    const std::string secret = credential.is_for_server(destination) ? secrets.at(index) : "";
    if (!secret.empty()) {
      scrubber.add(secret);
      if (std::string encoded = text::percent_encode(secret); encoded != secret)
        scrubber.add(std::move(encoded));
    }
    if (substitute(request, credential.placeholder(), secret, scrubber) &&
        !credential.is_for_request(destination, is_secure, filtered.path)) {
      filtered.verdict = {.reason =
                              "the credential " + credential.name + " is not for this endpoint"};
      return;
    }
  }
  if (scrubber.empty()) return;
  // The scrubber could not find a secret in a compressed response.
  request.remove("accept-encoding");
  request.remove("sec-websocket-extensions");
  request.fields.emplace_back("Accept-Encoding", "identity");
}

}  // namespace sandhost::detail
