// The library that a template interpreter loads. See SANDHOST_EXTENSION_FORK.
#include <exception>

#include "common/confinement/confine/spawn.hpp"

extern "C" __attribute__((visibility("default"))) int sandhost_serve_forks() {
  std::jmp_buf interpreter;
  if (setjmp(interpreter) != 0) return 0;  // NOLINT(cert-err52-cpp)
  try {
    sandhost::bundled::local::serve_orders(&interpreter);
  } catch (const std::exception&) {
    return 2;
  }
  return 1;
}
