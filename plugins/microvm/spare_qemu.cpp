#include "microvm/spare_qemu.hpp"

#include <exception>
#include <utility>

namespace sandhost::bundled::microvm {

std::unique_ptr<VirtualMachine> SpareQemu::exchange(const std::shared_ptr<const Fd>& ram,
                                                    Launch launch) {
  try {
    std::unique_lock lock(mutex_);
    auto taken = std::move(machine_);
    const std::shared_ptr<const Fd> taken_ram = std::exchange(ram_, ram);
    if (taken_ram) machine_ = std::async(std::launch::async, std::move(launch));
    lock.unlock();
    return taken.valid() && taken_ram == ram ? taken.get() : nullptr;
  } catch (const std::exception&) {
    // The caller starts a QEMU itself, and reports the failure if it recurs.
    return nullptr;
  }
}

}  // namespace sandhost::bundled::microvm
