#include "admission/cpu_queue.hpp"

#include <algorithm>

#include "admission/queueing.hpp"
#include "posix/portability.hpp"

namespace sandhost::detail {

// The turns beyond one for each CPU are the reserve, which lets another client start at once.
CpuQueue::CpuQueue(unsigned cpus)
    : cpus_(cpus ? cpus : count_usable_cpus()), turns_(cpus_ + reserved_part(cpus_), SIZE_MAX) {}

Task<FairSemaphore::Permit> CpuQueue::wait_for_turn(OperationState& operation) {
  return acquire_permit(turns_, operation, std::nullopt, 1, cpus_, QueueEntry::admitted);
}

double CpuQueue::shortfall() const {
  const double supply = cpus_ * 1000.0;
  int64_t demand = demand_;
  // A start may only be waiting, as for an image, so it counts only if the machine is that busy.
  if (starts_ > 0)
    demand += std::clamp<int64_t>((count_runnable_threads() * 1000) - demand, 0, starts_ * 1000);
  return 1 - (supply / std::max(supply, static_cast<double>(demand)));
}

}  // namespace sandhost::detail
