// Formats the plain-text reports of `doctor` and `plugin list`.
#pragma once

#include <string>
#include <vector>

namespace sandhost::cli {

// Returns an indented line with `value` in a column, or an empty string if there is no value.
inline std::string report_line(std::string label, const std::string& value) {
  label.resize(11, ' ');
  return value.empty() ? "" : "  " + label + value + "\n";
}

// Returns the names with commas between them.
inline std::string comma_separated(const std::vector<std::string>& names) {
  std::string text;
  for (const std::string& name : names) text += (text.empty() ? "" : ", ") + name;
  return text;
}

}  // namespace sandhost::cli
