#include "common/confinement/helper/fallback.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <chrono>
#include <csignal>

#include "common/confinement/helper/process_budget.hpp"
#include "common/confinement/helper/task_counter.hpp"
#include "common/confinement/helper/warden.hpp"

namespace sandhost::bundled::local {
namespace {

constexpr std::chrono::milliseconds kRebalanceInterval{500};

bool is_tracing_allowed() {
  static const bool is_allowed = can_trace_children();
  return is_allowed;
}

void start_warden(const Plan& plan, const Fd& guest, Message& message, ProcessBudget& budget) {
  Order order = Order::decode(message.bytes);
  // The warden counts its sandbox's tasks if it can trace them. Otherwise the budget must do.
  const bool needs_budget = order.numbers.process_rlimit != 0 && !is_tracing_allowed();
  const uint32_t allowance = needs_budget ? std::exchange(order.numbers.process_rlimit, 0) : 0;
  const pid_t server = ::getpid();
  const uint64_t ceiling = allowance ? budget.rebalance() + allowance : 0;
  const pid_t warden = check(::fork(), "fork");
  if (warden == 0) {
    ::close(kOrdersFd);
    block_warden_signals();
    ::prctl(PR_SET_PDEATHSIG, SIGTERM);
    if (ceiling) set_process_ceiling(0, ceiling + 1);
    if (::getppid() == server) run_warden(plan, guest, std::move(order), message);
    ::_exit(0);
  }
  if (allowance) budget.add(warden, allowance + 1);
}

}  // namespace

void serve_without_namespaces(const Plan& plan, const Fd& guest) {
  std::ignore = ::signal(SIGCHLD, SIG_IGN);  // The kernel reaps.
  // Giving up root cleared this, and a warden could then not trace its guest.
  ::prctl(PR_SET_DUMPABLE, 1);
  ProcessBudget budget;
  send_answer(kOrdersFd, Answer::done);
  for (;;) {
    pollfd orders{kOrdersFd, POLLIN, 0};
    if (::poll(&orders, 1, budget.empty() ? -1 : kRebalanceInterval.count()) <= 0) {
      budget.rebalance();
      continue;
    }
    auto message = receive_message(kOrdersFd);
    if (!message) return;
    if (message->fds.size() < Order::first_extra_slot) continue;
    try {
      start_warden(plan, guest, *message, budget);
    } catch (const std::exception& error) {
      send_answer(message->fds[Order::answer_slot].get(), Answer::failed, error.what());
    }
  }
}

}  // namespace sandhost::bundled::local
