#include "posix/process.hpp"

#include <algorithm>
#include <cstdlib>

#include "posix/error.hpp"

namespace sandhost::inline posix {

std::string get_env(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): sandhost never sets any
  return value ? value : "";
}

std::vector<char*> c_str_array(const Strings& strings) {
  std::vector<char*> array(strings.size() + 1);
  for (size_t i = 0; i < strings.size(); ++i) array[i] = const_cast<char*>(strings[i].c_str());
  return array;
}

void lower_rlimit(int resource, rlim_t value) {
  rlimit limit{};
  ::getrlimit(resource, &limit);
  limit.rlim_cur = limit.rlim_max = std::min(limit.rlim_max, value);
  check(::setrlimit(resource, &limit), "setrlimit");
}

void set_open_file_limit(rlim_t value) {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = std::min(limit.rlim_max, value);
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace sandhost::inline posix
