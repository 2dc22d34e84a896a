// Checks that any text is either a policy or refused with a config error, and that no policy lets
// a sandbox reach a loopback or metadata address.
#include "policy/policy.hpp"

#include <sandhost/result.hpp>

#include "fuzzing.hpp"

namespace sandhost::detail {

void try_input(std::string_view input) {
  std::optional<Policy> policy;
  try {
    policy = Policy::load(parse_document(std::string(input), {.name = "fuzzed"}));
  } catch (const Error& error) {
    return check_invariant(std::string_view(error.what()).starts_with("fuzzed"),
                           "an error names its file");
  }
  for (const char* host : {"pypi.org", "a.example.test"}) {
    const Grant grant = policy->grant({"/usr/bin/curl", "/usr/bin/python3"}, {host, 443});
    if (!grant.verdict.is_allowed) continue;
    const Verdict verdict = grant.check_request("GET", Target::parse("/v1/b?a=b&c=d"));
    check_invariant(!(verdict.is_allowed ? verdict.rule + verdict.reason : verdict.reason).empty(),
                    "a verdict says why");
    for (const char* address : {"127.0.0.1", "::1", "169.254.169.254"})
      check_invariant(!grant.check_address(*IpAddress::parse(address), 443).is_allowed,
                      "no policy opens these");
  }
}

}  // namespace sandhost::detail
