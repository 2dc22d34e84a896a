#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace sandhost::detail {

// Each target defines it.
void try_input(std::string_view input);

inline void insist(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "this does not hold: %s\n", what);
  std::abort();
}

}  // namespace sandhost::detail

// NOLINTNEXTLINE(misc-definitions-in-headers): a target is one file
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  sandhost::detail::try_input({reinterpret_cast<const char*>(data), size});
  return 0;
}
