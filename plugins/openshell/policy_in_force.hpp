// Finds out whether a sandbox is really under the policy that it was created with. A gateway's
// global policy replaces it whole, and the sandbox's supervisor may reject it.
#pragma once

#include <functional>
#include <string>
#include <thread>

#include "openshell/gateway_client.hpp"
#include "posix/fd.hpp"

namespace sandhost::bundled::openshell {

// Throws Error(SANDHOST_REFUSED) if the gateway has put its global policy on `sandbox`.
void refuse_global_policy(const GatewayClient& gateway, const SandboxState& sandbox,
                          const Deadline& deadline);

// Throws Error if the sandbox's supervisor has rejected its policy. A 0.0 gateway calls such a
// sandbox ready, although it has no network and OpenShell's default file rules.
void require_loaded_policy(const GatewayClient& gateway, const SandboxState& sandbox,
                           const Deadline& deadline);

// A global policy also takes hold of the sandboxes that are already running, in a pool or in a
// session. This class owns a thread that keeps asking the gateway about one sandbox.
class GlobalPolicyWatcher {
 public:
  // The thread calls `on_replaced` at most once, with the reason in words.
  GlobalPolicyWatcher(GatewayConfig config, std::string protocol, SandboxState sandbox,
                      std::function<void(const std::string&)> on_replaced);
  GlobalPolicyWatcher(const GlobalPolicyWatcher&) = delete;
  GlobalPolicyWatcher& operator=(const GlobalPolicyWatcher&) = delete;
  // Interrupts the thread, and waits for it.
  ~GlobalPolicyWatcher();

 private:
  bool wait_for_global_policy() const;

  const GatewayConfig config_;
  const std::string protocol_;
  const SandboxState sandbox_;
  const SocketPair stop_;
  std::thread thread_;
};

}  // namespace sandhost::bundled::openshell
