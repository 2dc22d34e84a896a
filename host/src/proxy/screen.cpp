#include "proxy/screen.hpp"

#include <algorithm>

namespace sandhost::detail {
namespace {

// Some servers would act on these in place of the method or the path that was judged.
constexpr std::array kOverrides{"x-http-method-override", "x-http-method", "x-method-override",
                                "x-original-url", "x-rewrite-url"};

Verdict judge(const std::vector<Credential>& credentials, Head& request, Screened& screened) {
  const Tunnel& route = screened.route;
  const std::string host = request.field("host");
  // Many sites share an address, and tell themselves apart by this.
  if (!host.empty() && Destination::parse(host, route.destination.port) != route.destination) {
    return {.reason = "its Host header names another server than " + route.destination.text()};
  }
  if (host.empty()) {
    request.remove("host");
    request.fields.emplace_back("Host", route.destination.text());
  }
  if (lower_case(request.method) == "connect")
    return {.reason = "a tunnel cannot be opened within another"};

  Verdict verdict = screened.grant.verdict;
  if (screened.grant.has_rules() || !credentials.empty()) {
    try {
      const Target target = Target::parse(request.target);
      screened.path = target.path;
      verdict = screened.grant.check_request(request.method, target);
      request.target = target.text();
    } catch (const BadTarget& fault) {
      if (screened.grant.has_rules()) return {.reason = fault.what()};
      screened.path.clear();  // So that no credential for only some paths is given.
    }
  }
  for (const auto& field : request.fields) {
    std::string name = lower_case(field.first);
    std::ranges::replace(name, '_', '-');  // CGI and its heirs cannot tell them apart.
    if (screened.grant.has_rules() && std::ranges::count(kOverrides, name) > 0)
      return {.reason = "the header " + name + " would get round the rules"};
  }
  if (!verdict.is_allowed) return verdict;
  const std::string refusal = apply_credentials(credentials, route.destination, route.is_secure,
                                                screened.path, request, screened.scrubber);
  return refusal.empty() ? verdict : Verdict{.reason = refusal};
}

}  // namespace

Screened screen(const Policy& policy, const std::vector<Credential>& credentials,
                const Strings& binaries, const std::optional<Tunnel>& tunnel, Head& request) {
  Screened screened;
  if (!request.target.starts_with('/')) {
    Url url = Url::parse(request.target);
    if (tunnel && url.destination != tunnel->destination)
      throw BadTarget("its URL names another server than its tunnel");
    screened.route = tunnel.value_or(Tunnel{url.destination, url.is_secure});
    request.target = std::move(url.target);
  } else {
    screened.route = tunnel ? *tunnel : Tunnel{Destination::parse(request.field("host"), 80)};
  }
  screened.path = request.target.substr(0, request.target.find('?'));
  screened.grant = policy.grant(binaries, screened.route.destination);
  screened.verdict = screened.grant.verdict.is_allowed ? judge(credentials, request, screened)
                                                       : screened.grant.verdict;
  return screened;
}

}  // namespace sandhost::detail
