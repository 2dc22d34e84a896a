#include "core/random_id.hpp"

#include <fmt/core.h>

#include <cstdint>
#include <random>

namespace sandhost::server {

std::string random_id() {
  thread_local std::mt19937_64 generator([] {
    std::random_device source;
    return uint64_t{source()} << 32 | source();
  }());
  return fmt::format("{:016x}", generator());
}

}  // namespace sandhost::server
