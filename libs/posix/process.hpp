// This process's environment and resource limits, and the arrays that exec takes.
#pragma once

#include <sys/resource.h>

#include <string>
#include <vector>

#include "posix/strings.hpp"

namespace sandhost::inline posix {

// Returns the value of an environment variable, or an empty string if it is not set.
std::string get_env(const char* name);

// Returns a null-terminated array for exec. It points into `strings`, which must outlive it.
std::vector<char*> c_str_array(const Strings& strings);

// Sets both the soft and the hard limit of `resource` to `value`, or to the hard limit if that is
// lower. Throws std::system_error.
void lower_rlimit(int resource, rlim_t value);

// Sets the soft limit on open files to `value`, or to the hard limit if that is lower.
void set_open_file_limit(rlim_t value = RLIM_INFINITY);

}  // namespace sandhost::inline posix
