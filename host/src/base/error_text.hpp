// Formats values for the error messages and warnings that users read.
#pragma once

#include <sandhost/action.hpp>

#include <cstdint>
#include <string>
#include <string_view>

#include "base/strings.hpp"

namespace sandhost::detail {

// Returns `text` in single quotes, cut to 200 bytes and with its control characters escaped, so
// that untrusted input is safe to show.
std::string quote(std::string_view text);

// Returns "did you mean 'x'?" if one of `valid` is close to `wrong`, and otherwise lists `valid`.
std::string suggest(std::string_view wrong, const Strings& valid);

// Returns a size in the largest unit that divides it exactly, such as "512MiB" or "100 bytes".
std::string describe_size(uint64_t bytes);

// Returns a duration as a config would write it, such as "2m", "1.5s" or "200ms".
std::string describe_duration(Duration duration);

}  // namespace sandhost::detail
