// Checks that a script can put nothing but public dotted names in a template's arguments.
#include <string>

#include "base/python_imports.hpp"
#include "fuzzing.hpp"

namespace sandhost::detail {

void try_input(std::string_view input) {
  constexpr std::string_view kAllowed =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.:*";
  const Strings imports = leading_imports(input);
  check_invariant(imports.size() <= 32, "the list is bounded");
  for (const std::string& entry : imports) {
    check_invariant(!entry.empty() && entry.size() < 1024, "an entry is bounded");
    check_invariant(entry.find_first_not_of(kAllowed) == std::string::npos, "an entry is a name");
    check_invariant(!contains("." + entry + ".", ".__main__."), "no program is imported");
  }
}

}  // namespace sandhost::detail
