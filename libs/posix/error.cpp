#include "posix/error.hpp"

#include <cerrno>
#include <string>
#include <system_error>

namespace sandhost::inline posix {

void fail(std::string_view subject) {
  const int number = errno;
  throw std::system_error(number, std::generic_category(), std::string(subject));
}

}  // namespace sandhost::inline posix
