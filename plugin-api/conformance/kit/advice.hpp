#pragma once

#include <span>
#include <string_view>

namespace sandhost::testing {

// What a plugin's author should look at, when a case whose name starts with `cases` fails.
struct Advice {
  std::string_view cases;
  std::string_view text;
};

// The first that matches applies.
std::span<const Advice> all_advice();
// For whichever case left something behind.
std::string_view advice_on_leaks();

}  // namespace sandhost::testing
