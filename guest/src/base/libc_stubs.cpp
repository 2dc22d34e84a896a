// Stand-ins for parts of static glibc that the guest links but can never reach, which would take it
// past its size limit. The linker's --wrap option sends glibc's own calls here. A glibc that has no
// function of one of these names links as usual, and the guest is only larger.
#include <cstdlib>

// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" {

// The guest never calls setlocale, so no message has a translation.
const char* __wrap___dcgettext(const char* /*domain*/, const char* message, int /*category*/) {
  return message;
}

// The guest has no wide-character streams.
int __wrap___vfwprintf_internal() {
  std::abort();
}
}
// NOLINTEND(bugprone-reserved-identifier)
