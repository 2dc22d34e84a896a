// Small helpers for plain text, such as the kernel's files, environment variables and search paths.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace sandhost::inline posix {

using Strings = std::vector<std::string>;

// Splits `text` at each `separator`, and leaves out the parts that are empty.
Strings split(std::string_view text, char separator);

// Returns `parts` with `separator` between each pair.
std::string join(const Strings& parts, std::string_view separator);

// Returns `text` with its ASCII letters in lower case, whatever the locale.
std::string lower_case(std::string_view text);

// Returns `text` without leading spaces and tabs, and without trailing spaces, tabs and line ends.
std::string trimmed(std::string text);

// Returns whether `part` occurs in `text`.
bool contains(std::string_view text, std::string_view part);

// Returns the unsigned number that `text` begins with, after any blanks, or zero if there is none.
uint64_t to_number(std::string_view text, int base = 10);

// Returns the number that follows the first `key` in `text`, or zero if there is none.
uint64_t number_after(std::string_view text, std::string_view key);

}  // namespace sandhost::inline posix
