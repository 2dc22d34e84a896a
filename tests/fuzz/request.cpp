// Whatever a sandbox sends the proxy, what goes on to the server is what was judged.
#include "fuzzing.hpp"
#include "proxy/screen.hpp"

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

void check_what_goes_on(const Head& request) {
  const std::string text = request.text();
  MessageReader server(MessageReader::Kind::request);
  std::string_view piece;
  insist(server.put(text, piece) == text.size() && server.has_head(), "it is exactly one head");
  const Head& seen = server.head();
  insist(seen.method == request.method && seen.length == request.length &&
             seen.is_chunked == request.is_chunked,
         "its method and framing are kept");
  insist(Destination::parse(seen.field("host"), 443).host == "api.example.test",
         "its host is allowed");
  const std::string path = percent_decoded(seen.target.substr(0, seen.target.find('?')));
  insist(path.starts_with("/open/") && path != "/open/shut" && path != "/open/a b",
         "its path is allowed");
  for (const char* trick : {"/../", "/./", "\\", ";"})
    insist((path + "/").find(trick) == std::string::npos, "its path has one meaning");
}

void try_request(std::string_view input, const std::optional<Tunnel>& tunnel) {
  static const Policy policy = Policy::load(parse_document(kPolicy, {}));
  static const std::vector<Credential> credentials{
      {.name = "KEY",
       .variable = "PATH",
       .scopes = {Credential::Scope::parse("api.example.test/open/a")}}};
  MessageReader reader(MessageReader::Kind::request);
  Screened screened;
  Head request;
  try {
    std::string_view piece;
    for (size_t used = 1; used > 0 && !reader.is_done(); input.remove_prefix(used))
      used = reader.put(input, piece);
    if (!reader.has_head()) return;
    request = reader.head();
    screened = screen(policy, credentials, {"/bin/it"}, tunnel, request);
  } catch (const BadMessage&) {
    return;
  } catch (const BadTarget&) {
    return;
  }
  if (!screened.verdict.is_allowed) return;
  check_what_goes_on(request);
  insist(request.text().find(credentials[0].read()) == std::string::npos ||
             (screened.route.is_secure && screened.path == "/open/a"),
         "a secret goes only where it is bound");
}

}  // namespace

void try_input(std::string_view input) {
  try_request(input, std::nullopt);
  try_request(input, Tunnel{{"api.example.test", 443}, true});
}

}  // namespace sandhost::detail
