// Reads an integer from JSON that may hold anything. Whoever includes this links nlohmann_json.
#pragma once

#include <nlohmann/json.hpp>

#include <concepts>
#include <cstdint>
#include <optional>
#include <utility>

namespace sandhost::text {

// Returns `value` if it is an integer that a T can hold. The library's own get<T>() would cast a
// fraction, or a number that is out of range, without a word.
template <std::integral T>
std::optional<T> whole_number(const nlohmann::json& value) {
  const bool fits = value.is_number_unsigned()
                        ? std::in_range<T>(value.get<uint64_t>())
                        : value.is_number_integer() && std::in_range<T>(value.get<int64_t>());
  return fits ? std::optional(value.get<T>()) : std::nullopt;
}

}  // namespace sandhost::text
