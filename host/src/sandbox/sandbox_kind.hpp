// Says what is prepared in a warm sandbox.
#pragma once

#include <string>

#include "config/limits.hpp"

namespace sandhost::detail {

// Warm sandboxes of the same kind can stand in for each other.
struct SandboxKind {
  // Returns whether the two kinds differ in nothing but their imports.
  bool same_but_for_imports(const SandboxKind& other) const {
    return language == other.language && limits.same_sandbox(other.limits);
  }
  bool operator==(const SandboxKind& other) const {
    return same_but_for_imports(other) && imports == other.imports;
  }

  ResolvedLimits limits;
  // The language whose interpreter is waiting.
  std::string language;
  // What that interpreter has imported beyond `preload`, in the form that leading_imports() gives.
  Strings imports{};
};

}  // namespace sandhost::detail
