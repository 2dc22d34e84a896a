// A sandbox's policy, in OpenShell's format. docs/policy.md gives the rules.
//
// In this folder a "gateway" is the format's own enforcer, which a backend may use in place of the
// proxy. A policy must mean the same to both, so the matching here follows a gateway's exactly.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/strings.hpp"
#include "document/document.hpp"
#include "policy/address.hpp"
#include "policy/glob.hpp"
#include "policy/target.hpp"
#include "protocol/protocol.hpp"

namespace sandhost::detail {

// Holds an entry of an endpoint's `rules` or `deny_rules`, or one method of its `access` preset.
struct Rule {
  // The place where the rule was written, such as "network_policies.pypi.endpoints[0].rules[1]".
  std::string name;
  // An HTTP method in lower case, or "*".
  std::string method;
  Glob path;
  // Maps each query parameter that the rule requires to the patterns that its value may match.
  std::map<std::string, std::vector<Glob>> query;
};

// Holds an entry of `endpoints`: the servers that it covers, the programs that may reach them, and
// the requests that those programs may make.
struct Endpoint {
  // Returns whether this endpoint is a candidate to supply the `enforcement` and
  // `allow_encoded_slash` settings for a request. The match is looser than the one that decides
  // whether its rules apply: here `*` crosses `/`, and /v1/** includes /v1.
  bool is_candidate_for(std::string_view request_path) const;
  // Returns how specific `path` is. The most specific candidate supplies the settings.
  size_t specificity() const;
  // Returns whether the proxy relays this endpoint's bytes without reading them.
  bool is_opaque() const { return is_tcp || skips_tls; }

  // The place where the endpoint was written, such as "network_policies.pypi.endpoints[0]".
  std::string name;
  // An endpoint with no host covers every host whose address is in `allowed_ips`.
  std::optional<Glob> host;
  // Whether `host` is set and has no wildcard.
  bool has_exact_host = false;
  std::vector<uint16_t> ports;
  // An endpoint with no path covers every path.
  std::optional<Glob> path;
  std::vector<IpNetwork> allowed_ips;
  // Whether `allowed_ips` has an address that no rule can allow, which blocks every connection.
  bool is_blocked = false;
  std::vector<Glob> binaries;
  // Whether `protocol` asks for each request to be checked. If not, `allow` and `deny` are empty.
  bool has_rules = false;
  // These flags stand for `enforcement: audit`, `protocol: tcp`, `tls: skip` and
  // `allow_encoded_slash: true`.
  bool only_audits = false;
  bool is_tcp = false;
  bool skips_tls = false;
  bool allows_encoded_slash = false;
  std::vector<Rule> allow;
  std::vector<Rule> deny;
};

// The policy's decision on a connection, a request or an address.
struct Verdict {
  bool is_allowed = false;
  // Whether the request breaks the rules, and is allowed only because the endpoint merely audits.
  bool is_audited = false;
  // The name of the rule or endpoint that decided, or empty if none matched.
  std::string rule;
  // Says why the request is denied or audited, in words for the user.
  std::string reason;
};

// What a policy allows one program to do at one host and port. A Grant points into its Policy, and
// must not outlive it.
struct Grant {
  // The decision on the connection itself. Call the methods below only if it is allowed.
  Verdict verdict;
  // The endpoints that match the program, the host and the port.
  std::vector<const Endpoint*> endpoints;

  // Returns whether each request on the connection must pass check_request.
  bool has_rules() const;
  // Returns whether the proxy must relay the connection's bytes without reading them.
  bool is_opaque() const;
  // Decides on one HTTP request. A deny rule wins over an allow rule, whatever their order.
  Verdict check_request(const std::string& method, const Target& target) const;
  // Decides whether the proxy may connect to an address that the host's name resolved to.
  Verdict check_address(const IpAddress& address, uint16_t port) const;
};

// A Policy does not change once it is loaded, so any thread may read it.
struct Policy {
  // Checks `document` and builds a policy from it. Throws a BadConfig Error.
  static Policy load(Node document);

  // Returns what a program may do at `destination`. `binaries` holds the paths of the program and
  // of its ancestors. A path that begins with protocol::kAliasMark is a symlink to one of them.
  Grant grant(const Strings& binaries, const Destination& destination) const;

  // Returns whether the policy allows any connection, so that its sandboxes need a proxy.
  bool has_network() const { return !endpoints.empty(); }

  // The whole policy as JSON, for a backend that enforces policies itself.
  std::string json;
  // The JSON of each top-level key and of each network entry, by which two policies are compared.
  Dictionary sections;
  // The parts of the policy that the guest enforces.
  protocol::Confinement confinement;
  std::vector<Endpoint> endpoints;
  // The keys that only a gateway can enforce. Any other backend must refuse the policy.
  Strings unenforceable;
  // Describes the parts that are valid, but probably do not do what their author meant.
  Strings warnings;
};

}  // namespace sandhost::detail
