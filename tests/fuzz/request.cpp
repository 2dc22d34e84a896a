// Checks that whatever a sandbox sends the proxy, the server receives only what the policy allowed.
#include <optional>
#include <string>
#include <vector>

#include "fuzzing.hpp"
#include "proxy/request_filter.hpp"

namespace sandhost::detail {
namespace {

constexpr const char* kPolicy = R"(
version: 1
network_policies:
  it:
    binaries: [{path: /bin/it}]
    endpoints:
      - host: api.example.test
        ports: [80, 443]
        protocol: rest
        rules: [{allow: {method: "*", path: /open/**}}]
        deny_rules: [{method: "*", path: /open/shut}, {method: "*", path: /open/a%20b}]
)";

void check_forwarded(const HttpHead& request) {
  const std::string text = request.text();
  HttpReader server(HttpReader::MessageKind::request);
  std::string_view piece;
  check_invariant(server.put(text, piece) == text.size() && server.has_head(),
                  "it is exactly one head");
  const HttpHead& seen = server.head();
  check_invariant(seen.method == request.method && seen.length == request.length &&
                      seen.is_chunked == request.is_chunked,
                  "its method and framing are kept");
  check_invariant(Destination::parse(seen.field("host"), 443).host == "api.example.test",
                  "its host is allowed");
  const std::string path = percent_decoded(seen.target.substr(0, seen.target.find('?')));
  check_invariant(path.starts_with("/open/") && path != "/open/shut" && path != "/open/a b",
                  "its path is allowed");
  for (const char* trick : {"/../", "/./", "\\", ";"})
    check_invariant((path + "/").find(trick) == std::string::npos, "its path has one meaning");
}

void try_request(std::string_view input, const std::optional<HttpOrigin>& tunnel) {
  static const Policy policy = Policy::load(parse_document(kPolicy, {}));
  static const std::vector<Credential> credentials{
      {.name = "KEY",
       .variable = "PATH",
       .scopes = {Credential::Scope::parse("api.example.test/open/a")}}};
  HttpReader reader(HttpReader::MessageKind::request);
  FilteredRequest filtered;
  HttpHead request;
  try {
    std::string_view piece;
    for (size_t used = 1; used > 0 && !reader.is_done(); input.remove_prefix(used))
      used = reader.put(input, piece);
    if (!reader.has_head()) return;
    request = reader.head();
    filtered = filter_request(policy, credentials, {"/bin/it"}, tunnel, request);
    if (filtered.verdict.is_allowed)
      apply_credentials(credentials, {credentials[0].read()}, request, filtered);
  } catch (const BadMessage&) {
    return;
  } catch (const BadTarget&) {
    return;
  }
  if (!filtered.verdict.is_allowed) return;
  check_forwarded(request);
  check_invariant(request.text().find(credentials[0].read()) == std::string::npos ||
                      (filtered.origin.is_secure && filtered.path == "/open/a"),
                  "a secret goes only where it is bound");
}

}  // namespace

void try_input(std::string_view input) {
  try_request(input, std::nullopt);
  try_request(input, HttpOrigin{{"api.example.test", 443}, true});
}

}  // namespace sandhost::detail
