#include "document/faults.hpp"

#include <sandhost/result.hpp>

#include <algorithm>

namespace sandhost::detail {
namespace {

constexpr size_t kMaxFaults = 100;

}  // namespace

void Faults::add(const Node& node, const std::string& why) {
  if (!node.has_discarded()) add(node.describe_fault(why));
}

void Faults::add(const std::string& message) {
  if (messages_.size() > kMaxFaults || std::ranges::count(messages_, message) > 0) return;
  messages_.push_back(messages_.size() < kMaxFaults ? message : "and more; mend these first");
}

bool Faults::attempt(const std::function<void()>& work) {
  try {
    work();
    return true;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::bad_config) throw;
    for (const std::string& line : split(error.what(), '\n')) add(line);
    return false;
  }
}

void Faults::throw_if_any() const {
  if (!messages_.empty()) throw Error(ErrorCode::bad_config, join(messages_, "\n"));
}

}  // namespace sandhost::detail
