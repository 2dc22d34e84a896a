#include "openshell/sandbox_remover.hpp"

#include <exception>

namespace sandhost::bundled::openshell {

void SandboxRemover::remove(const SandboxRef& sandbox, const Deadline& deadline) {
  constexpr size_t kMaxKept = 10000;
  try {
    GatewayClient(sandbox.gateway, protocol_, deadline)
        .remove(sandbox.name, sandbox.labels, deadline);
  } catch (const std::exception&) {
    const std::scoped_lock lock(mutex_);
    if (kept_.size() < kMaxKept) kept_.push_back(sandbox);
    throw;
  }
}

void SandboxRemover::retry(const Deadline& deadline) noexcept {
  try {
    for (std::unique_lock lock(mutex_); !kept_.empty(); lock.lock()) {
      const SandboxRef sandbox = std::move(kept_.front());
      kept_.pop_front();
      lock.unlock();
      remove(sandbox, deadline);
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // The remaining sandboxes are left for the next call, or for `sandhost gc`.
  }
}

}  // namespace sandhost::bundled::openshell
