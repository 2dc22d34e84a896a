#include "common/confinement/fallback/fallback_server.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <exception>
#include <tuple>
#include <utility>

#include "common/confinement/fallback/nproc_balancer.hpp"
#include "common/confinement/fallback/supervisor.hpp"
#include "common/confinement/fallback/task_counter.hpp"
#include "posix/error.hpp"

namespace sandhost::bundled::confinement {
namespace {

constexpr std::chrono::milliseconds kRebalanceInterval{500};

bool is_tracing_allowed() {
  static const bool is_allowed = can_trace_children();
  return is_allowed;
}

void start_supervisor(const HelperConfig& config, const FallbackFiles& files,
                      SocketMessage& message, NprocBalancer& balancer) {
  SpawnRequest request = SpawnRequest::decode(message.bytes);
  // The supervisor counts its sandbox's tasks if it can trace them. Otherwise the balancer
  // enforces the limit.
  const bool needs_balancer = request.options.process_limit != 0 && !is_tracing_allowed();
  const uint32_t limit = needs_balancer ? std::exchange(request.options.process_limit, 0) : 0;
  const pid_t server = ::getpid();
  const uint64_t soft_limit = limit ? balancer.rebalance() + limit : 0;
  const pid_t supervisor = check(::fork(), "fork");
  if (supervisor == 0) {
    ::close(kRequestFd);
    block_supervisor_signals();
    ::prctl(PR_SET_PDEATHSIG, SIGTERM);
    // The supervisor counts as one more task than the sandbox may have.
    if (soft_limit) set_soft_nproc_limit(0, soft_limit + 1);
    if (::getppid() == server) run_supervisor(config, files, std::move(request), message);
    ::_exit(0);
  }
  if (limit) balancer.add(supervisor, limit + 1);
}

}  // namespace

void run_fallback_server(const HelperConfig& config, const FallbackFiles& files) {
  std::ignore = ::signal(SIGCHLD, SIG_IGN);  // The kernel then reaps every child.
  // Giving up root clears the dumpable flag, without which a supervisor cannot trace its guest.
  ::prctl(PR_SET_DUMPABLE, 1);
  NprocBalancer balancer;
  send_reply(kRequestFd, ReplyCode::ok);
  for (;;) {
    pollfd requests{kRequestFd, POLLIN, 0};
    if (::poll(&requests, 1, balancer.empty() ? -1 : kRebalanceInterval.count()) <= 0) {
      balancer.rebalance();
      continue;
    }
    auto message = receive_message(kRequestFd);
    if (!message) return;
    if (message->fds.size() < SpawnRequest::kFirstExtraFd) continue;
    try {
      start_supervisor(config, files, *message, balancer);
    } catch (const std::exception& error) {
      send_reply(message->fds[SpawnRequest::kReplyFd].get(), ReplyCode::failed, error.what());
    }
  }
}

}  // namespace sandhost::bundled::confinement
