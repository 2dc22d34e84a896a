// Deletes this host's sandboxes, and tries again if the gateway was out of reach.
#pragma once

#include <string>
#include <utility>

#include "common/failed_removals.hpp"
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
  // Tries again to delete the sandboxes that were kept. Stops at the first failure.
  void retry(const Deadline& deadline) noexcept;

 private:
  void remove_if_own(const SandboxRef& sandbox, const Deadline& deadline) const;

  const std::string protocol_;
  FailedRemovals<SandboxRef> failed_;
};

}  // namespace sandhost::bundled::openshell
