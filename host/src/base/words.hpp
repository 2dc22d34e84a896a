// Pieces of error messages.
#pragma once

#include <sandhost/action.hpp>

#include <string_view>

namespace sandhost::detail {

using Strings = std::vector<std::string>;

// In quotes, shortened, and with control characters escaped.
std::string quote(std::string_view text);
// Of ASCII alone, whatever the locale.
std::string lower_case(std::string_view text);
std::string join(const Strings& parts, std::string_view separator);
// "did you mean 'x'?" if one of `valid` is near, and otherwise a list of them.
std::string suggest(std::string_view wrong, const Strings& valid);
std::string describe_size(uint64_t bytes);
std::string describe_duration(Duration duration);
// Hex digits that cannot be guessed.
std::string random_name(size_t length);

template <class Map>
Strings keys_of(const Map& map) {
  Strings keys;
  keys.reserve(map.size());
  for (const auto& entry : map) keys.push_back(entry.first);
  return keys;
}

}  // namespace sandhost::detail
