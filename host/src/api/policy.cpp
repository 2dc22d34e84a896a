// check_policy and ask_policy, which examine a policy file without a host.
#include "policy/policy.hpp"

#include <sandhost/policy.hpp>

namespace sandhost {

std::vector<std::string> check_policy(const std::string& file) {
  auto policy = detail::Policy::load(detail::load_document(file));
  for (const std::string& key : policy.unenforceable) {
    policy.warnings.push_back(
        key + " needs a backend that enforces policies itself; any other refuses it");
  }
  return policy.warnings;
}

PolicyAnswer ask_policy(const std::string& file, const PolicyQuestion& question) {
  const auto policy = detail::Policy::load(detail::load_document(file));
  if (!policy.unenforceable.empty())
    throw Error(ErrorCode::bad_request, "only a gateway can answer for " + policy.unenforceable[0]);
  detail::Url url;
  try {
    url = detail::Url::parse(question.url);
  } catch (const detail::BadTarget& fault) {
    throw Error(ErrorCode::bad_request, detail::quote(question.url) + ": " + fault.what());
  }
  const detail::Grant grant = policy.grant({question.binary}, url.destination);
  detail::Verdict verdict = grant.verdict;
  const auto address = IpAddress::parse(url.destination.host);
  if (verdict.is_allowed && address) verdict = grant.check_address(*address, url.destination.port);
  try {
    if (verdict.is_allowed && grant.has_rules())
      verdict = grant.check_request(question.method, detail::Target::parse(url.target));
  } catch (const detail::BadTarget& fault) {
    verdict = {.reason = fault.what()};
  }
  return {verdict.is_allowed, verdict.rule, verdict.reason};
}

}  // namespace sandhost
