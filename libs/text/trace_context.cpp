#include "text/trace_context.hpp"

#include <algorithm>
#include <cstddef>

namespace sandhost::text {
namespace {

constexpr size_t kTraceIdDigits = 32;
constexpr size_t kParentIdDigits = 16;

bool is_lower_hex(std::string_view text, size_t digits) {
  return text.size() == digits &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

bool is_nonzero_hex(std::string_view text, size_t digits) {
  return is_lower_hex(text, digits) && text.find_first_not_of('0') != std::string_view::npos;
}

// Removes the next field, and the dash after it, from `rest`.
std::string_view take_dashed_field(std::string_view& rest) {
  const std::string_view field = rest.substr(0, rest.find('-'));
  rest.remove_prefix(std::min(field.size() + 1, rest.size()));
  return field;
}

}  // namespace

bool is_trace_id(std::string_view text) {
  return is_nonzero_hex(text, kTraceIdDigits);
}

std::string_view trace_id_in(std::string_view traceparent) {
  std::string_view rest = traceparent;
  const std::string_view version = take_dashed_field(rest);
  const std::string_view trace_id = take_dashed_field(rest);
  const std::string_view parent_id = take_dashed_field(rest);
  // A later version may have more fields after the flags.
  const std::string_view flags = version == "00" ? rest : take_dashed_field(rest);
  const bool is_valid = is_lower_hex(version, 2) && version != "ff" && is_trace_id(trace_id) &&
                        is_nonzero_hex(parent_id, kParentIdDigits) && is_lower_hex(flags, 2);
  return is_valid ? trace_id : std::string_view();
}

}  // namespace sandhost::text
