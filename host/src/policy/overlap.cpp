#include "policy/overlap.hpp"

#include <algorithm>
#include <string_view>
#include <utility>

namespace sandhost::detail {
namespace {

// Returns whether some text could match both patterns, if each wildcard may stand for anything.
bool patterns_overlap(std::string_view left, std::string_view right) {
  constexpr const char* kWildcards = "*?";
  const auto head = [](std::string_view text) {
    return text.substr(0, text.find_first_of(kWildcards));
  };
  const auto tail = [](std::string_view text) {
    return text.substr(text.find_last_of(kWildcards) + 1);
  };
  if (head(left) == left) std::swap(left, right);
  if (head(left) == left) return left == right;
  if (head(right) == right) return Glob(std::string(left), '/').matches_across_segments(right);
  return (head(left).starts_with(head(right)) || head(right).starts_with(head(left))) &&
         (tail(left).ends_with(tail(right)) || tail(right).ends_with(tail(left)));
}

// The hosts are compared label by label from the end, because only the first label can be `**`.
bool hosts_overlap(const Endpoint& one, const Endpoint& other) {
  if (!one.host || !other.host) return true;
  std::string_view left = one.host->pattern();
  std::string_view right = other.host->pattern();
  while (left != "**" && right != "**") {
    const size_t left_dot = left.rfind('.');
    const size_t right_dot = right.rfind('.');
    if (!patterns_overlap(left.substr(left_dot + 1), right.substr(right_dot + 1))) return false;
    if (left_dot == std::string::npos || right_dot == std::string::npos)
      return left_dot == right_dot;
    left = left.substr(0, left_dot);
    right = right.substr(0, right_dot);
  }
  return true;
}

bool paths_overlap(const Endpoint& one, const Endpoint& other) {
  if (!one.path || !other.path) return true;
  return patterns_overlap(one.path->pattern(), other.path->pattern()) ||
         one.is_candidate_for(other.path->pattern()) || other.is_candidate_for(one.path->pattern());
}

bool have_same_networks(const Endpoint& one, const Endpoint& other) {
  const auto includes = [](const Endpoint& whole, const Endpoint& part) {
    return std::ranges::all_of(part.allowed_ips, [&](const IpNetwork& network) {
      return std::ranges::count(whole.allowed_ips, network) > 0;
    });
  };
  return includes(one, other) && includes(other, one);
}

// Returns a key on which two overlapping endpoints must agree and do not, or null.
const char* conflicting_key(const Endpoint& one, const Endpoint& other) {
  if (one.skips_tls != other.skips_tls) return "`tls: skip`";
  if (one.is_tcp != other.is_tcp) return "`protocol: tcp`";
  if (!have_same_networks(one, other)) return "`allowed_ips`";
  if (!one.has_rules || !other.has_rules) return nullptr;
  if (one.specificity() == other.specificity()) {
    if (one.only_audits != other.only_audits && paths_overlap(one, other)) return "`enforcement`";
    if (one.allows_encoded_slash != other.allows_encoded_slash && paths_overlap(one, other))
      return "`allow_encoded_slash`";
    return nullptr;
  }
  // On a gateway, `audit` on the narrower endpoint would allow what the wider one denies.
  const bool is_narrower = one.specificity() > other.specificity();
  const Endpoint& narrow = is_narrower ? one : other;
  const Endpoint& wide = is_narrower ? other : one;
  const bool voids_denials = narrow.only_audits && !wide.only_audits && !wide.deny.empty();
  return voids_denials && paths_overlap(one, other) ? "`enforcement`" : nullptr;
}

}  // namespace

std::string find_conflict(const Endpoint& earlier, const Endpoint& later) {
  if (&earlier == &later) return {};
  if (std::ranges::find_first_of(earlier.ports, later.ports) == earlier.ports.end()) return {};
  const char* key = conflicting_key(earlier, later);
  if (!key || !hosts_overlap(earlier, later)) return {};
  return "this overlaps " + earlier.name + ", and they differ in " + key +
         "; make them agree, or give them hosts or ports that do not overlap";
}

}  // namespace sandhost::detail
