// The advice that `sandhost plugin test` gives a plugin's author when a case fails.
#pragma once

#include <span>
#include <string_view>

namespace sandhost::testing {

// Explains the likely cause of a failure in any case whose name starts with `case_prefix`.
struct Advice {
  std::string_view case_prefix;
  std::string_view text;
};

// Returns the table of advice, which lives until the process ends. Specific entries come before
// general ones, so use the first entry that matches.
std::span<const Advice> all_advice();

// Returns the advice for a case that leaked a resource, whatever the case's name.
std::string_view advice_on_leaks();

}  // namespace sandhost::testing
