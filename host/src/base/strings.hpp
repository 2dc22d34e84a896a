// Small helpers for strings and lists of strings.
#pragma once

#include <string>
#include <string_view>

#include "posix/strings.hpp"

namespace sandhost::detail {

using posix::Strings;

// Returns `text` with its ASCII letters in lower case, whatever the locale.
std::string lower_case(std::string_view text);

// Returns `parts` with `separator` between each pair.
std::string join(const Strings& parts, std::string_view separator);

// Returns the keys of `map`, in the map's order.
template <class Map>
Strings keys_of(const Map& map) {
  Strings keys;
  keys.reserve(map.size());
  for (const auto& entry : map) keys.push_back(entry.first);
  return keys;
}

}  // namespace sandhost::detail
