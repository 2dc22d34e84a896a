// Admission control: the host-wide limits on how much work runs at once.
#pragma once

#include "admission/fair_semaphore.hpp"
#include "config/config.hpp"
#include "runtime/operation_state.hpp"

namespace sandhost::detail {

// Each kind of work has permits of its own, so that one kind never keeps another from running.
enum class WorkKind : uint8_t {
  // A run, a cell, or a command whose caller waits for it to end.
  foreground,
  // A command that may last as long as its session, such as a server or a terminal.
  background,
  // A background command that someone waits for, as an agent framework does.
  awaited_background,
  // A file, an archive or a listing. Each may bring a whole window before it can be paused.
  download,
  // A download that goes at its reader's pace.
  streamed_download,
};

// Decides when an action may start, so that the config's totals and each client's quota hold. Use
// it only on the loop, but for `foresee_refusal`.
class Admission {
 public:
  explicit Admission(const Config& config) { configure(config); }
  // Applies the limits of a reloaded config. Work that has been admitted goes on.
  void configure(const Config& config);

  // Waits until there is both a permit and room in the buffer budget. The caller holds the permit
  // for as long as the work runs. Throws Error.
  Task<FairSemaphore::Permit> admit(WorkKind kind, OperationState& operation);

  // Returns the error with which a full queue would now refuse foreground work of `client`, which
  // may be null. Any thread may call this.
  std::optional<Error> foresee_refusal(const Client* client) const;

  // These methods count runs and commands, and leave downloads out.
  size_t running() const { return foreground_.held() + background_.held() + awaited_.held(); }
  size_t queued() const {
    return foreground_.waiting() + background_.waiting() + awaited_.waiting();
  }

 private:
  Task<FairSemaphore::Permit> acquire(WorkKind kind, OperationState& operation);

  FairSemaphore foreground_{0, 0};
  FairSemaphore background_{0, 0};
  FairSemaphore awaited_{0, 0};
  FairSemaphore downloads_{0, 0, "buffer_budget"};
  // Only each client's quota limits streamed downloads.
  FairSemaphore streamed_downloads_{UINT32_MAX, SIZE_MAX};
  uint64_t max_downloads_ = 0;
  Duration queue_timeout_{};
};

}  // namespace sandhost::detail
