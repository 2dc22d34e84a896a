// A policy in OpenShell's format. docs/policy.md gives the rules.
#pragma once

#include <map>

#include "document/document.hpp"
#include "policy/address.hpp"
#include "policy/glob.hpp"
#include "policy/target.hpp"
#include "protocol/protocol.hpp"

namespace sandhost::detail {

struct Rule {
  // Where it was written, such as "network_policies.pypi.endpoints[0].rules[1]".
  std::string name;
  std::string method;
  Glob path;
  std::map<std::string, std::vector<Glob>> query;
};

struct Endpoint {
  // Whether its `path` makes it a candidate to settle a request's `enforcement` and `%2F`. That
  // takes in more paths than its rules apply to: here `*` crosses `/`, and /v1/** includes /v1.
  bool is_for(std::string_view request_path) const;
  // Of the candidates, the one with the most is chosen.
  size_t specificity() const;
  // Whether its bytes pass unread.
  bool is_opaque() const { return is_tcp || skips_tls; }

  std::string name;
  // Unset: any host within `allowed_ips`.
  std::optional<Glob> host;
  bool names_one_host = false;
  std::vector<uint16_t> ports;
  std::optional<Glob> path;
  std::vector<Network> allowed_ips;
  std::vector<Glob> binaries;
  bool has_rules = false;
  bool only_audits = false;
  bool is_tcp = false;
  bool skips_tls = false;
  bool allows_encoded_slash = false;
  std::vector<Rule> allow;
  std::vector<Rule> deny;
};

struct Verdict {
  bool is_allowed = false;
  // It breaks a rule that only audits.
  bool is_audited = false;
  std::string rule;
  std::string reason;
};

// What a policy grants one program at one host and port. It must not outlive the policy.
struct Grant {
  Verdict verdict;
  std::vector<const Endpoint*> endpoints;

  bool has_rules() const;
  bool is_opaque() const;
  Verdict check_request(const std::string& method, const Target& target) const;
  Verdict check_address(const IpAddress& address, uint16_t port) const;
};

struct Policy {
  // Throws a config error.
  static Policy load(Node document);
  // `binaries` are the program and its ancestors, and after protocol::kAliasMark, their symlinks.
  Grant grant(const Strings& binaries, const Destination& destination) const;
  bool has_network() const { return !endpoints.empty(); }

  // For a backend that enforces it itself.
  std::string json;
  // The parts that the guest enforces.
  protocol::Confinement confinement;
  std::vector<Endpoint> endpoints;
  // Keys that only a backend with a native policy enforces.
  Strings unenforceable;
  Strings warnings;
};

}  // namespace sandhost::detail
