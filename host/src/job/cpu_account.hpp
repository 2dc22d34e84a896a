// Follows how one job fares for CPU, so that the time which it loses to other work does not count
// towards its timeout.
#pragma once

#include <cstdint>

#include "admission/cpu_queue.hpp"
#include "job/guest_job.hpp"

namespace sandhost::detail {

// Takes a guest's reports, and holds the job's turn for as long as the job needs it. The guest is
// not trusted, so the time that it can gain is bounded.
class CpuAccount {
 public:
  // `queue` is null if the sandbox does not use this machine's CPUs, and `turn` may be empty.
  CpuAccount(const GuestJob& job, CpuQueue* queue, FairSemaphore::Permit turn);
  CpuAccount(const CpuAccount&) = delete;
  CpuAccount& operator=(const CpuAccount&) = delete;
  ~CpuAccount() { set_demand(0); }

  void take(const protocol::CpuReport& report);
  // Gives up the turn if its time is over. Returns when to call this again.
  Clock::time_point expire_turn();

  // Returns the time that the job has lost to other work.
  Clock::duration waited() const { return waited_; }
  // Returns the time that a session's interpreter took to become ready.
  Clock::duration preparation() const { return preparation_; }
  // Returns the time for which the job has had at least one CPU.
  Clock::duration running() const { return running_; }
  // Returns when to stop a job whose timeout, by the clock alone, comes at `due`.
  Clock::time_point deadline(Clock::time_point due) const;

 private:
  void set_demand(int64_t millicpus);

  CpuQueue* queue_;
  FairSemaphore::Permit turn_;
  // The most CPU that the job could have on an idle machine, and what it wants now, in thousandths.
  int64_t share_;
  int64_t demand_ = 0;
  Clock::duration longest_extension_;
  Clock::time_point began_ = Clock::now();
  Clock::time_point reported_at_ = began_;
  bool is_busy_ = false;
  // Whether the job lost most of the time between its last two reports.
  bool is_starved_ = false;
  // What the job has lost by the host's own count of busy jobs, for a guest that cannot see that.
  Clock::duration estimate_{};
  Clock::duration waited_{};
  Clock::duration preparation_{};
  Clock::duration running_{};
  bool is_preparing_ = false;
};

}  // namespace sandhost::detail
