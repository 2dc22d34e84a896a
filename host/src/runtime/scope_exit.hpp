// Runs clean-up code however a scope is left.
#pragma once

#include <utility>

namespace sandhost::detail {

// Calls a function, which must not throw, when it is destroyed.
template <class Function>
class [[nodiscard]] ScopeExit {
 public:
  explicit ScopeExit(Function function) : function_(std::move(function)) {}
  ScopeExit(const ScopeExit&) = delete;
  ScopeExit& operator=(const ScopeExit&) = delete;
  ~ScopeExit() { function_(); }

 private:
  Function function_;
};

}  // namespace sandhost::detail
