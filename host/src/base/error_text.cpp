#include "base/error_text.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <numeric>
#include <utility>
#include <vector>

namespace sandhost::detail {
namespace {

constexpr size_t kMaxQuotedBytes = 200;

// Returns the Levenshtein distance, ignoring the case of `from`.
size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const unsigned char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i) {
      const size_t replaced = diagonal + (std::tolower(letter) == to[i - 1] ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({replaced, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

std::string quote(std::string_view text) {
  std::string result = "'";
  for (const unsigned char c : text.substr(0, kMaxQuotedBytes)) {
    result +=
        c < ' ' || c == 0x7F ? fmt::format("\\x{:02x}", c) : std::string(1, static_cast<char>(c));
  }
  return result + (text.size() > kMaxQuotedBytes ? "...'" : "'");
}

std::string suggest(std::string_view wrong, const Strings& valid) {
  if (valid.empty()) return "none is allowed here";
  wrong = wrong.substr(0, kMaxQuotedBytes);
  const auto distance = [&](const std::string& name) {
    const bool shares_start =
        wrong.size() >= 3 && (name.starts_with(wrong) || wrong.starts_with(name));
    return std::min(edit_distance(wrong, name), shares_start ? size_t{2} : SIZE_MAX);
  };
  const std::string& nearest = *std::ranges::min_element(valid, {}, distance);
  if (distance(nearest) <= std::max<size_t>(2, nearest.size() / 3)) {
    return "did you mean " + quote(nearest) + "?";
  }
  return "choose from: " + join(valid, ", ");
}

std::string describe_size(uint64_t bytes) {
  constexpr std::array kUnits{" bytes", "KiB", "MiB", "GiB", "TiB"};
  size_t unit = 0;
  for (; unit + 1 < kUnits.size() && bytes != 0 && bytes % 1024 == 0; ++unit) bytes /= 1024;
  return std::to_string(bytes) + kUnits.at(unit);
}

std::string describe_duration(Duration duration) {
  const auto count = duration.count();
  if (count % 3'600'000 == 0 && count != 0) return fmt::format("{}h", count / 3'600'000);
  if (count % 60'000 == 0 && count != 0) return fmt::format("{}m", count / 60'000);
  return count < 1000 ? fmt::format("{}ms", count)
                      : fmt::format("{}s", static_cast<double>(count) / 1000);
}

}  // namespace sandhost::detail
