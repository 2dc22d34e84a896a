#include "common/deadline.hpp"

#include <algorithm>
#include <vector>

namespace sandhost::bundled {

bool Deadline::poll(std::span<pollfd> fds, Clock::duration at_most) const {
  std::vector<pollfd> all(fds.begin(), fds.end());
  all.push_back({cancel_fd_, POLLIN, 0});
  const auto until = Clock::now() + std::min(at_most, left());
  int ready = 0;
  do {
    const auto wait = std::clamp<Clock::duration>(until - Clock::now(), 0s, 1h);
    ready =
        ::poll(all.data(), all.size(), std::chrono::ceil<std::chrono::milliseconds>(wait).count());
  } while (ready <= 0 && Clock::now() < until);
  if (all.back().revents) throw Error(SANDHOST_INTERRUPTED, "it was cancelled");
  if (left() <= 0s) throw Error(SANDHOST_INTERRUPTED, "start_timeout ran out");
  std::copy_n(all.begin(), fds.size(), fds.begin());
  return ready > 0;
}

bool Deadline::poll(int fd, short events, Clock::duration at_most) const {
  pollfd one{fd, events, 0};
  return poll({&one, 1}, at_most);
}

std::unique_lock<std::mutex> Deadline::lock(std::mutex& mutex) const {
  std::unique_lock held(mutex, std::defer_lock);
  while (!held.try_lock()) sleep(2ms);
  return held;
}

}  // namespace sandhost::bundled
