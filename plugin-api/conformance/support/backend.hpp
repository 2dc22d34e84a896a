// Describes the backend under test: what it claims, and which programs its sandboxes have. Call
// these functions only from the thread that runs the tests.
#pragma once

#include <gtest/gtest.h>

#include <sandhost/sandhost.hpp>

#include <string>

namespace sandhost::testing {

// Returns the options that every host in the suite starts from. main() fills them in from --config
// and --backend before the first test.
HostOptions& chosen_backend();

// Returns a host that keeps no pool, and so makes only the sandboxes that it is asked for.
Host cold_host();

// Starts code that waits for a minute, and returns once it is running or has failed to start.
Operation start_waiting_run(const Host& host);

// Returns the backend's diagnosis, which is made on the first call and then cached. Fails the
// current test if the backend is not usable.
const BackendReport& backend_report();

// Returns true if the backend claims `ability`, such as "sessions".
bool has(const std::string& ability);

// Returns true if the backend claims to enforce `limit`, such as "memory".
bool enforces(const std::string& limit);

// Returns `limits` without the memory or disk limit if the backend would refuse that limit.
Limits where_enforced(Limits limits);

// Makes is_installed() and can_see_sandboxes() examine the backend, so that a case is skipped when
// a third-party image or engine lacks what it needs. Without this call both return true, because a
// missing tool on one of the project's own rigs should fail the case.
void allow_missing_tools();

// Returns true if a sandbox has the program or the Python module called `name`.
bool is_installed(const std::string& name);

// Does the same for a large program, such as a compiler, which even the project's rigs may lack.
bool is_in_image(const std::string& name);

// Returns false if the image has the program without the files in /etc that it needs. That is so
// for a plugin that shows only /usr.
bool has_settings(const std::string& name);

// Returns true if this process can find a sandbox's processes, which it needs in order to kill one.
bool can_see_sandboxes();

}  // namespace sandhost::testing

// Each of these macros skips the current test, with the reason, unless the backend has what the
// test needs.
#define SKIP_WITHOUT(ability) \
  if (!has(ability)) GTEST_SKIP() << "the backend declares that it lacks " << (ability)
#define SKIP_UNLESS_ENFORCED(limit) \
  if (!enforces(limit)) GTEST_SKIP() << "the backend does not claim the limit " << (limit)
#define SKIP_UNLESS_INSTALLED(name) \
  if (!is_installed(name)) GTEST_SKIP() << (name) << " is not installed in the sandbox"
#define SKIP_UNLESS_IN_IMAGE(name) \
  if (!is_in_image(name)) GTEST_SKIP() << "the image lacks " << (name)
#define SKIP_WITHOUT_SETTINGS(name) \
  if (!has_settings(name)) GTEST_SKIP() << "the image lacks the files in /etc of " << (name)
#define SKIP_UNLESS_SEEN()  \
  if (!can_see_sandboxes()) \
  GTEST_SKIP() << "no process of a sandbox can be seen; see --sandbox-process and --witness"
