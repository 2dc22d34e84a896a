#include "sandbox/kind_history.hpp"

#include <algorithm>

namespace sandhost::detail {
namespace {

constexpr size_t kMaxRememberedKinds = 256;
constexpr Duration kKindMemory = 10min;

}  // namespace

KindHistory::Entry& KindHistory::touch(const SandboxKind& kind, Clock::time_point now) {
  std::erase_if(entries_, [&](const Entry& each) { return each.expires_at <= now; });
  if (const auto found = std::ranges::find(entries_, kind, &Entry::kind); found != entries_.end()) {
    entries_.splice(entries_.begin(), entries_, found);
  } else {
    entries_.push_front({kind, now + kKindMemory});
    if (entries_.size() > kMaxRememberedKinds) entries_.pop_back();
  }
  return entries_.front();
}

unsigned KindHistory::count(const SandboxKind& kind, Clock::time_point now) {
  Entry& entry = touch(kind, now);
  if (entry.is_barred) return 0;
  entry.expires_at = now + kKindMemory;
  return ++entry.count;
}

void KindHistory::bar(const SandboxKind& kind, Clock::time_point now) {
  Entry& entry = touch(kind, now);
  entry.is_barred = true;
  entry.expires_at = now + kKindMemory;
}

}  // namespace sandhost::detail
