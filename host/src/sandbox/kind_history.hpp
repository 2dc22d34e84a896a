// Remembers which kinds of sandbox recent runs would have liked, so that only those which recur get
// a pool.
#pragma once

#include <list>

#include "runtime/loop.hpp"
#include "sandbox/sandbox_kind.hpp"

namespace sandhost::detail {

// Holds a bounded number of kinds, and forgets each some minutes after it was last wanted.
class KindHistory {
 public:
  // Records that a run wanted `kind`. Returns how often it has been wanted, or zero if it is
  // barred.
  unsigned count(const SandboxKind& kind, Clock::time_point now);
  // Bars `kind` for some minutes, because its pool could not be made or kept.
  void bar(const SandboxKind& kind, Clock::time_point now);
  void clear() { entries_.clear(); }

 private:
  struct Entry {
    SandboxKind kind;
    Clock::time_point expires_at;
    unsigned count = 0;
    bool is_barred = false;
  };

  Entry& touch(const SandboxKind& kind, Clock::time_point now);

  // The entry that was wanted last comes first.
  std::list<Entry> entries_;
};

}  // namespace sandhost::detail
