// The other names by which users may ask for the built-in languages.
#include <sandhost/text.hpp>

#include <array>
#include <utility>

#include "base/strings.hpp"

namespace sandhost {
namespace {

constexpr auto kLanguageAliases = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"py", "python"},
    {"python3", "python"},
    {"sh", "bash"},
    {"shell", "bash"},
    {"js", "javascript"},
    {"node", "javascript"},
    {"nodejs", "javascript"},
    {"ts", "typescript"},
    {"c++", "cpp"},
    {"cxx", "cpp"},
    {"golang", "go"},
    {"rs", "rust"},
    {"rscript", "r"},
});

}  // namespace

std::string canonical_language(std::string_view name) {
  std::string lower = lower_case(name);
  for (const auto& [alias, language] : kLanguageAliases) {
    if (alias == lower) return std::string(language);
  }
  return lower;
}

}  // namespace sandhost
