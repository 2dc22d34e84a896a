// Parses durations and sizes as people write them.
#include <sandhost/text.hpp>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <optional>
#include <span>

#include "base/error_text.hpp"

namespace sandhost {
namespace {

struct Unit {
  // The unit's spellings, each between spaces. Two spaces in a row stand for a bare number.
  std::string_view names;
  double factor;
};

constexpr std::array<Unit, 5> kTimeUnits{{{" ms msec millisecond milliseconds ", 1},
                                          {"  s sec secs second seconds ", 1e3},
                                          {" m min mins minute minutes ", 60e3},
                                          {" h hr hrs hour hours ", 3600e3},
                                          {" d day days ", 86400e3}}};
constexpr std::array<Unit, 5> kSizeUnits{{{"  b byte bytes ", 1},
                                          {" k kb ki kib ", 0x1p10},
                                          {" m mb mi mib ", 0x1p20},
                                          {" g gb gi gib ", 0x1p30},
                                          {" t tb ti tib ", 0x1p40}}};
// These bounds are far beyond any real use, and too small to overflow a clock or a counter.
constexpr double kLongestMilliseconds = 3650 * 86400e3;
constexpr double kLargestBytes = 0x1p53;

void skip_spaces(std::string_view& text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
}

// Removes a number and its unit from the front of `text`, and returns their product. Returns
// nothing if either is not valid.
std::optional<double> take_term(std::string_view& text, std::span<const Unit> units,
                                bool needs_unit) {
  skip_spaces(text);
  double number = 0;
  if (text.empty() || !(std::isdigit(static_cast<unsigned char>(text[0])) || text[0] == '.')) {
    return {};
  }
  const auto parsed = std::from_chars(text.data(), text.data() + text.size(), number);
  if (parsed.ec != std::errc()) return {};
  text.remove_prefix(static_cast<size_t>(parsed.ptr - text.data()));
  skip_spaces(text);
  std::string name = " ";
  for (; !text.empty() && std::isalpha(static_cast<unsigned char>(text[0]));
       text.remove_prefix(1)) {
    name += static_cast<char>(std::tolower(text[0]));
  }
  skip_spaces(text);
  if (name == " " && (needs_unit || !text.empty())) return {};
  name += ' ';
  const auto unit = std::ranges::find_if(
      units, [&](const Unit& each) { return each.names.find(name) != std::string::npos; });
  return unit == units.end() ? std::nullopt : std::optional(number * unit->factor);
}

}  // namespace

Duration parse_duration(std::string_view text) {
  double total = 0;
  std::string_view rest = text;
  for (bool first = true; first || !rest.empty(); first = false) {
    const auto term = take_term(rest, kTimeUnits, !first);
    if (!term) {
      throw Error(ErrorCode::bad_request,
                  detail::quote(text) + " is not a duration; write one like 30s, 500ms or 5m");
    }
    total += *term;
  }
  if (total > kLongestMilliseconds) {
    throw Error(ErrorCode::bad_request, detail::quote(text) + " is longer than ten years");
  }
  return Duration(total > 0 ? std::max(1LL, std::llround(total)) : 0);
}

uint64_t parse_size(std::string_view text) {
  std::string_view rest = text;
  const auto bytes = take_term(rest, kSizeUnits, false);
  if (!bytes || !rest.empty()) {
    throw Error(ErrorCode::bad_request,
                detail::quote(text) + " is not a size; write one like 512MiB or 2GiB");
  }
  if (*bytes > kLargestBytes) {
    throw Error(ErrorCode::bad_request, detail::quote(text) + " is too large a size");
  }
  return static_cast<uint64_t>(std::llround(*bytes));
}

}  // namespace sandhost
