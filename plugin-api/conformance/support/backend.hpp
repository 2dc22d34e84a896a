// The backend under test: what it claims, and what its sandboxes hold.
#pragma once

#include <gtest/gtest.h>

#include <sandhost/sandhost.hpp>

namespace sandhost::testing {

// --config and --backend.
HostOptions& chosen_backend();
const BackendReport& backend_report();
bool has(const std::string& ability);
bool enforces(const std::string& limit);
// These, less the ones that it would refuse.
Limits where_enforced(Limits limits);

// Set for a user's plugin, whose image and engine may lack what the project's rigs provide. Until
// then the two questions after it are answered yes, so that such a lack is a failure.
void excuse_missing_tools();
// A program, or a Python module.
bool is_installed(const std::string& name);
bool can_see_sandboxes();

}  // namespace sandhost::testing

#define SKIP_WITHOUT(ability) \
  if (!has(ability)) GTEST_SKIP() << "the backend declares that it lacks " << (ability)
#define SKIP_UNLESS_ENFORCED(limit) \
  if (!enforces(limit)) GTEST_SKIP() << "the backend does not claim the limit " << (limit)
#define SKIP_UNLESS_INSTALLED(name) \
  if (!is_installed(name)) GTEST_SKIP() << (name) << " is not installed in the sandbox"
#define SKIP_UNLESS_SEEN()  \
  if (!can_see_sandboxes()) \
  GTEST_SKIP() << "no process of a sandbox can be seen; see --sandbox-process and --witness"
