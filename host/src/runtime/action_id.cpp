#include "runtime/action_id.hpp"

#include <fmt/core.h>

#include "base/random.hpp"
#include "text/trace_context.hpp"

namespace sandhost::detail {
namespace {

constexpr size_t kPickedIdDigits = 16;

// Unlike quote(), this keeps the whole text, and no two texts give the same answer.
std::string quote_exactly(std::string_view name) {
  std::string quoted = "'";
  for (const unsigned char c : name) {
    if (c < ' ' || c > '~' || c == '\'' || c == '\\') {
      quoted += fmt::format("\\x{:02x}", c);
    } else {
      quoted += static_cast<char>(c);
    }
  }
  return quoted + "'";
}

}  // namespace

Result identified_result(const Action& action) {
  Result result;
  const auto copy_ids = [&]<class T>(const T& each) {
    if constexpr (TracedAction<T>) {
      result.id = each.id.substr(0, kMaxIdBytes);
      if (text::is_trace_id(each.trace_id)) result.trace_id = each.trace_id;
    }
  };
  std::visit(copy_ids, action);
  if (result.id.empty()) result.id = random_hex(kPickedIdDigits);
  return result;
}

std::string name_in_log(const Result& result, const std::string& client) {
  std::string name = quote_exactly(result.id);
  if (!client.empty()) name += " of client " + quote_exactly(client);
  if (!result.trace_id.empty()) name += " in trace " + result.trace_id;
  return name;
}

}  // namespace sandhost::detail
