// Finds out whether a sandbox is really under the policy that it was created with. A gateway's
// global policy replaces it whole, and the sandbox's supervisor may reject it.
#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <optional>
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
// session. This class owns a thread that keeps asking for all of a backend's sandboxes. It asks
// each gateway about only one, because all of a gateway's clients share its rate limit.
// Thread-safe.
class GlobalPolicyWatcher {
 public:
  using Message = std::function<void(const std::string&)>;
  struct Watched {
    GatewayConfig gateway;
    SandboxState sandbox;
    // The thread calls this at most once, with the reason why the sandbox must end.
    Message end;
  };

  // `protocol` is the option of that name, or empty.
  GlobalPolicyWatcher(std::string protocol, Message warn);
  GlobalPolicyWatcher(const GlobalPolicyWatcher&) = delete;
  GlobalPolicyWatcher& operator=(const GlobalPolicyWatcher&) = delete;
  // Interrupts the thread, and waits for it.
  ~GlobalPolicyWatcher();

  void add(Watched watched);
  // Once this returns, the sandbox's `end` is not running and will not be called.
  void remove(const std::string& name);

 private:
  // What the thread remembers about one gateway.
  struct Inquiry {
    std::optional<GatewayClient> client;
    int failures = 0;
    int refusals = 0;
  };

  void run();
  // Returns why the gateway's sandboxes must end, or an empty string.
  std::string ask(const Watched& sample, Inquiry& inquiry) const;
  void end_all_on(const std::string& url, const std::string& reason);

  const std::string protocol_;
  const Message warn_;
  const SocketPair stop_;
  std::mutex mutex_;
  // The key is the sandbox's name.
  std::map<std::string, Watched> watched_;
  std::thread thread_;
};

}  // namespace sandhost::bundled::openshell
