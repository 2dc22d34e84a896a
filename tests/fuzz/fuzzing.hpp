// Connects a fuzz target to libFuzzer. Each target is one source file, which includes this header.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace sandhost::detail {

// Runs the code under test on one input. Each target defines this function.
void try_input(std::string_view input);

// Aborts, which libFuzzer reports as a finding, unless the invariant that `what` describes holds.
inline void check_invariant(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "this does not hold: %s\n", what);
  std::abort();
}

}  // namespace sandhost::detail

// NOLINTNEXTLINE(misc-definitions-in-headers): only one file of a target includes this.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  sandhost::detail::try_input({reinterpret_cast<const char*>(data), size});
  return 0;
}
