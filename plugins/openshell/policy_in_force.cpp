#include "openshell/policy_in_force.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <chrono>
#include <exception>
#include <utility>

namespace sandhost::bundled::openshell {
namespace {

// A supervisor asks for its policy every ten seconds, so the watcher usually learns of a change
// before the sandbox does.
constexpr std::chrono::milliseconds kWatchInterval = 3s;
constexpr auto kWatchCallTime = 30s;

constexpr const char* kGlobalPolicyReason =
    "the gateway has a global policy, which replaces sandhost's and may open the network; remove "
    "it with `openshell policy delete --global`, or set the option `accept_gateway_policy: true` "
    "to run under it";

}  // namespace

void refuse_global_policy(const GatewayClient& gateway, const SandboxState& sandbox,
                          const Deadline& deadline) {
  if (gateway.has_global_policy(sandbox, deadline))
    throw Error(SANDHOST_REFUSED, kGlobalPolicyReason);
}

void require_loaded_policy(const GatewayClient& gateway, const SandboxState& sandbox,
                           const Deadline& deadline) {
  if (const auto reason = gateway.policy_rejection(sandbox, deadline))
    throw Error(SANDHOST_MISCONFIGURED, "OpenShell's supervisor rejected the policy: " + *reason);
}

GlobalPolicyWatcher::GlobalPolicyWatcher(GatewayConfig config, std::string protocol,
                                         SandboxState sandbox,
                                         std::function<void(const std::string&)> on_replaced)
    : config_(std::move(config)),
      protocol_(std::move(protocol)),
      sandbox_(std::move(sandbox)),
      stop_(make_socket_pair(SOCK_STREAM)),
      thread_([this, on_replaced = std::move(on_replaced)] {
        if (wait_for_global_policy()) on_replaced(kGlobalPolicyReason);
      }) {}

GlobalPolicyWatcher::~GlobalPolicyWatcher() {
  ::shutdown(stop_.near.get(), SHUT_RDWR);
  thread_.join();
}

bool GlobalPolicyWatcher::wait_for_global_policy() const {
  pollfd stopped{stop_.far.get(), POLLIN, 0};
  while (::poll(&stopped, 1, static_cast<int>(kWatchInterval.count())) <= 0) {
    try {
      const Deadline deadline(kWatchCallTime, stopped.fd);
      if (GatewayClient(config_, protocol_, deadline).has_global_policy(sandbox_, deadline))
        return true;
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
      // A gateway that is restarting must not end a session, so the next round asks again.
    }
  }
  return false;
}

}  // namespace sandhost::bundled::openshell
