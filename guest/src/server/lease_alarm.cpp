#include "server/lease_alarm.hpp"

#include <unistd.h>

#include <chrono>
#include <csignal>
#include <utility>

namespace sandhost::guest {
namespace {

// The loop gets this long to end the code's processes itself.
constexpr std::chrono::seconds kAlarmMargin{10};
constexpr std::chrono::seconds kAlarmRenewal{1};

// Code can send SIGALRM too, but cannot make it seem to come from the kernel.
void exit_on_alarm(int /*number*/, siginfo_t* signal, void* /*context*/) {
  if (signal->si_code == SI_KERNEL) ::_exit(1);
}

void catch_alarms() {
  struct sigaction action{};
  action.sa_sigaction = exit_on_alarm;
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  ::sigaction(SIGALRM, &action, nullptr);
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGALRM);
  ::sigprocmask(SIG_UNBLOCK, &signals, nullptr);
}

}  // namespace

void LeaseAlarm::renew(Clock::duration lease) {
  if (!throttle_.admit(lease, kAlarmRenewal)) return;
  if (!std::exchange(is_catching_alarms_, true)) catch_alarms();
  const auto wait = std::chrono::ceil<std::chrono::seconds>(lease + kAlarmMargin);
  ::alarm(static_cast<unsigned>(wait.count()));
}

}  // namespace sandhost::guest
