// The string helpers of libs/posix, and one more that only the host needs.
#pragma once

#include "posix/strings.hpp"

namespace sandhost::detail {

using posix::Strings;

// Returns the keys of `map`, in the map's order.
template <class Map>
Strings keys_of(const Map& map) {
  Strings keys;
  keys.reserve(map.size());
  for (const auto& entry : map) keys.push_back(entry.first);
  return keys;
}

}  // namespace sandhost::detail
