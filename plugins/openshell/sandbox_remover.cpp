#include "openshell/sandbox_remover.hpp"

#include <exception>

namespace sandhost::bundled::openshell {

void SandboxRemover::remove(const SandboxRef& sandbox, const Deadline& deadline) {
  try {
    remove_if_own(sandbox, deadline);
  } catch (const std::exception&) {
    failed_.keep(sandbox);
    throw;
  }
}

void SandboxRemover::retry(const Deadline& deadline) noexcept {
  failed_.retry([&](const SandboxRef& kept) { remove_if_own(kept, deadline); });
}

void SandboxRemover::remove_if_own(const SandboxRef& sandbox, const Deadline& deadline) const {
  GatewayClient(sandbox.gateway, protocol_, deadline)
      .remove(sandbox.name, sandbox.labels, deadline);
}

}  // namespace sandhost::bundled::openshell
