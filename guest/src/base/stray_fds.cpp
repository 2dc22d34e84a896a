#include "base/stray_fds.hpp"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <climits>

namespace sandhost::guest {
namespace {

// With --adopt, the interpreter's pipes and socket are on the fds from 3 up to this one.
constexpr int kLastAdoptedFd = 6;
// A container's limit on fds can be a billion, which is too many to close one by one.
constexpr rlim_t kMaxFdsClosedSingly = 65536;

void close_all_from(int first) {
  if (::close_range(static_cast<unsigned>(first), UINT_MAX, 0) == 0) return;
  // Linux before 5.9 lacks close_range, and older engines' filters deny it.
  rlimit limit{kMaxFdsClosedSingly, kMaxFdsClosedSingly};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  const auto end = static_cast<int>(std::min(limit.rlim_max, kMaxFdsClosedSingly));
  for (int fd = first; fd < end; ++fd) ::close(fd);
}

}  // namespace

void close_stray_fds(const GuestOptions& options) {
  const int last_in_row = options.adopt ? kLastAdoptedFd : STDERR_FILENO;
  const auto named = {options.landlock_fd, options.memory_events_fd, options.pause_fd,
                      options.size_calls_fd, options.size_files_fd};
  const int last_named = std::max(last_in_row, std::max(named));
  for (int fd = last_in_row + 1; fd < last_named; ++fd) {
    if (std::ranges::count(named, fd) == 0) ::close(fd);
  }
  close_all_from(last_named + 1);
}

}  // namespace sandhost::guest
