// Checks a policy file and asks it questions, without starting a host. docs/policy.md describes the
// file. Any thread may call these functions.
#pragma once

#include <sandhost/export.h>
#include <sandhost/result.hpp>

#include <string>
#include <vector>

namespace sandhost {

// Loads a policy and returns its warnings, such as that a rule only audits. Throws Error if the
// policy is not valid.
SANDHOST_API std::vector<std::string> check_policy(const std::string& file);

// A network request that a program might make.
struct PolicyQuestion {
  // The program's path, with its symlinks resolved.
  std::string binary{};
  std::string url{};
  std::string method = "GET";
};

// A policy's decision on a PolicyQuestion.
struct PolicyAnswer {
  bool allowed = false;
  // The place in the file of the rule that decided. It is empty if no rule did.
  std::string rule{};
  // Says why the request is denied, or would be if the rule did more than audit.
  std::string reason{};
};

// Returns whether the policy allows a request. The URL's host name is not looked up, so a real
// request may still be refused for its address. Throws Error if the policy or the URL is not valid.
SANDHOST_API PolicyAnswer ask_policy(const std::string& file, const PolicyQuestion& question);

}  // namespace sandhost
