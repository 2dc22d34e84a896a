// Deletes this host's sandboxes, and remembers those that could not be deleted while the gateway
// was out of reach. `sandhost gc` would leave them, because their host is alive.
#pragma once

#include <deque>
#include <mutex>
#include <string>
#include <utility>

#include "openshell/gateway_client.hpp"

namespace sandhost::bundled::openshell {

// Identifies a sandbox that this host has asked a gateway to create.
struct SandboxRef {
  GatewayConfig gateway;
  std::string name;
  Labels labels;
};

// Thread-safe.
class SandboxRemover {
 public:
  // `protocol` is the option of that name, or empty.
  explicit SandboxRemover(std::string protocol) : protocol_(std::move(protocol)) {}
  SandboxRemover(const SandboxRemover&) = delete;
  SandboxRemover& operator=(const SandboxRemover&) = delete;
  ~SandboxRemover() { retry(Deadline(5s)); }

  // Deletes `sandbox` if it exists and is ours. On failure, keeps it for retry() and throws.
  void remove(const SandboxRef& sandbox, const Deadline& deadline);
  // Tries again to delete the sandboxes that were kept. Stops at the first failure, and that
  // sandbox goes to the back of the queue.
  void retry(const Deadline& deadline) noexcept;

 private:
  const std::string protocol_;
  std::mutex mutex_;
  std::deque<SandboxRef> kept_;
};

}  // namespace sandhost::bundled::openshell
