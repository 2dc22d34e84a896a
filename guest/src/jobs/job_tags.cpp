#include "jobs/job_tags.hpp"

#include <sys/resource.h>

#include <algorithm>

namespace sandhost::guest {
namespace {

// A process's tag is stored in its soft RLIMIT_RSS, as a distance below this ceiling. Linux and
// gVisor ignore that limit. Unlike a parent or a session, the limit survives a daemon's forks.
rlim_t tag_ceiling(const rlimit& limit) {
  return std::min(limit.rlim_max, rlim_t{1} << 62);
}

}  // namespace

void tag_with_job(const SandboxState& sandbox, const JobChannel& channel, pid_t pid) {
  rlimit limit{};
  if (!sandbox.proxy_listener || ::prlimit(pid, RLIMIT_RSS, nullptr, &limit) < 0) return;
  limit.rlim_cur = tag_ceiling(limit) - channel.id();
  ::prlimit(pid, RLIMIT_RSS, &limit, nullptr);
}

uint32_t job_of_process(pid_t pid) {
  rlimit limit{};
  if (pid == 0 || ::prlimit(pid, RLIMIT_RSS, nullptr, &limit) < 0) return 0;
  const rlim_t distance = tag_ceiling(limit) - limit.rlim_cur;
  return distance <= UINT32_MAX ? static_cast<uint32_t>(distance) : 0;
}

uint32_t job_of_thread(const sockaddr_in& peer) {
  return ntohl(peer.sin_addr.s_addr) - INADDR_LOOPBACK;
}

}  // namespace sandhost::guest
