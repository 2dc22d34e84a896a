// Checks a policy file, without a host. Both throw Error for a bad one.
#pragma once

#include <sandhost/result.hpp>

namespace sandhost {

// Returns warnings, such as that a rule only audits.
SANDHOST_API std::vector<std::string> check_policy(const std::string& file);

struct PolicyQuestion {
  // The program's path, with its symlinks resolved.
  std::string binary{};
  std::string url{};
  std::string method = "GET";
};

struct PolicyAnswer {
  bool allowed = false;
  // Where the deciding rule is in the file, if one decided.
  std::string rule{};
  // Why it is denied, or is allowed only because a rule just audits.
  std::string reason{};
};

// A host's name is not looked up, so its address may still be refused.
SANDHOST_API PolicyAnswer ask_policy(const std::string& file, const PolicyQuestion& question);

}  // namespace sandhost
