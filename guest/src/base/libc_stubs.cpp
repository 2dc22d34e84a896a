// Keeps stdio, printf, iconv, gettext, dlopen and the C locale's tables out of the static guest,
// which saves about 320 KB.
//
// The guest calls none of them. They would be linked anyway, because a few of glibc's object files
// mention them on paths that the guest cannot take, or can take only to die. The linker's --wrap
// option sends those references here. guest/CMakeLists.txt lists the names.
//
// This is safe with any glibc. A name that a glibc does not use is ignored, and if a glibc reaches
// stdio by some other route, the guest is only larger. To find such a route, read the first section
// of guest.map in the build folder, which says why each object file was linked.
//
// The guest's own code must not use stdio or the multibyte functions, and must call _Fork and not
// fork, which locks stdio. A test checks that they stay out.
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <charconv>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <string_view>
#include <tuple>

#include "seccomp/size_calls.hpp"

namespace {

using namespace std::string_view_literals;

[[noreturn]] void abort_with(std::string_view why) {
  for (const std::string_view part : {"sandhost-guest: "sv, why, "\n"sv}) {
    std::ignore = ::write(STDERR_FILENO, part.data(), part.size());
  }
  std::abort();
}

// Reads a number as the kernel writes one in /proc and /sys.
template <typename Number>
Number read_number(const char* text, char** end, int base) {
  Number number = 0;
  const char* rest = std::from_chars(text, text + std::strlen(text), number, base ? base : 10).ptr;
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast)
  if (end) *end = const_cast<char*>(rest);
  return number;
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl58-cpp,readability-identifier-naming)
extern "C" {

// Stands in for the stdio functions. Only malloc_stats, malloc_info, tmpnam and fatal errors inside
// glibc call them.
[[noreturn]] void sandhost_no_stdio() {
  abort_with("stdio is not linked");
}

// Stands in for `stderr`, and for the C locale's table of multibyte conversions. Only stdio and the
// multibyte functions read them.
extern const void* const sandhost_no_object;
const void* const sandhost_no_object = nullptr;

// Stands in for the step of glibc's start-up that works out where dlopen would look for libraries.
void sandhost_no_library_paths() {}

[[noreturn]] void __wrap___assert_fail(const char* assertion, const char* /*file*/,
                                       unsigned /*line*/, const char* /*function*/) {
  abort_with(assertion);
}

// The guest never calls setlocale, so no message has a translation.
const char* __wrap_gettext(const char* message) {
  return message;
}

// glibc's strerror translates the text, and formats an unknown number with printf.
const char* __wrap_strerror(int number) {
  const char* text = ::strerrordesc_np(number);
  return text ? text : "Unknown error";
}

// The GNU strerror_r may return a static string and leave the buffer unused.
const char* __wrap_strerror_r(int number, char* /*buffer*/, size_t /*size*/) {
  return __wrap_strerror(number);
}

// glibc's own versions would bring in every table of the C locale. Only sysconf and get_nprocs call
// them, on the kernel's text.
long __wrap_strtol(const char* text, char** end, int base) {
  return read_number<long>(text, end, base);
}

unsigned long __wrap_strtoul(const char* text, char** end, int base) {
  return read_number<unsigned long>(text, end, base);
}

// This step of glibc's start-up finds the tables for isdigit and its kin. A weak reference does not
// link it, so it runs only if something else has linked the file that reads those tables.
[[gnu::weak]] void __real___ctype_init();
void __wrap___ctype_init() {
  if (__real___ctype_init) __real___ctype_init();
}

// The guest answers this call for the code, so its own must carry the mark that lets it through.
int __wrap_sched_getaffinity(pid_t thread, size_t size, cpu_set_t* set) {
  CPU_ZERO_S(size, set);
  const uint64_t mark = sandhost::seccomp::kUnansweredMark;
  return ::syscall(SYS_sched_getaffinity, thread, size, set, 0, 0, mark) < 0 ? -1 : 0;
}

}  // extern "C"

// Replaces libstdc++'s handler for an uncaught exception, which needs stdio and the demangler.
namespace __gnu_cxx {
void __verbose_terminate_handler() {
  abort_with("an exception was not caught");
}
}  // namespace __gnu_cxx
// NOLINTEND(bugprone-reserved-identifier,cert-dcl58-cpp,readability-identifier-naming)
