#include "base/random.hpp"

#include <unistd.h>

#include "posix/error.hpp"
#include "text/hex.hpp"

namespace sandhost::detail {

std::string random_hex(size_t length) {
  std::string bytes((length + 1) / 2, '\0');
  posix::check(::getentropy(bytes.data(), bytes.size()), "getentropy");
  return text::encode_hex(bytes).substr(0, length);
}

}  // namespace sandhost::detail
