#include "base/random.hpp"

#include <unistd.h>

#include <cerrno>
#include <system_error>

namespace sandhost::detail {

std::string random_hex(size_t length) {
  std::string name(length, '\0');
  if (::getentropy(name.data(), length) < 0) {
    throw std::system_error(errno, std::generic_category(), "getentropy");
  }
  for (char& c : name) c = "0123456789abcdef"[c & 0xF];
  return name;
}

}  // namespace sandhost::detail
