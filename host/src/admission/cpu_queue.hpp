// Shares the host machine's CPUs between runs, so that load delays a run and does not fail it.
#pragma once

#include <cstdint>

#include "admission/fair_semaphore.hpp"
#include "runtime/operation_state.hpp"

namespace sandhost::detail {

// Gives each client one turn for each CPU, and keeps count of the jobs that want a CPU. Use it only
// on the loop. It must outlive its turns.
class CpuQueue {
 public:
  // While it lives, this counts one sandbox that is being made, which takes CPU from running jobs.
  class Start {
   public:
    explicit Start(CpuQueue& queue) : queue_(queue) { ++queue_.starts_; }
    Start(const Start&) = delete;
    Start& operator=(const Start&) = delete;
    ~Start() { --queue_.starts_; }

   private:
    CpuQueue& queue_;
  };

  // Zero stands for the number of CPUs that this process may use.
  explicit CpuQueue(unsigned cpus = 0);

  // Waits for a turn. The wait has no timeout, because no turn is held for long. Throws Error if
  // the operation is cancelled.
  Task<FairSemaphore::Permit> wait_for_turn(OperationState& operation);
  unsigned cpus() const { return cpus_; }
  size_t waiting() const { return turns_.waiting(); }

  // Changes the total that busy jobs want, in thousandths of a CPU.
  void add_demand(int64_t millicpus) { demand_ += millicpus; }
  // Returns the fraction of its time that a busy job now spends waiting for a CPU.
  double shortfall() const;

 private:
  unsigned cpus_;
  FairSemaphore turns_;
  int64_t demand_ = 0;
  int64_t starts_ = 0;
};

}  // namespace sandhost::detail
