#pragma once

#include "config/config.hpp"
#include "runtime/gate.hpp"

namespace sandhost::detail {

// Decides when an action may start, so that the config's totals and each client's quota hold.
class Admission {
 public:
  enum class Kind : uint8_t {
    // A run, a cell or a command that has a caller waiting for its end.
    foreground,
    // A command that may last as long as its session. These have places of their own, so that they
    // never keep a cell from running.
    background,
    // A background command that someone waits for, as an agent framework does. Servers and
    // terminals that never end must not keep these from running either.
    awaited_background,
    // A file, an archive or a listing. Each may bring a whole window before it can be paused.
    download,
    // A download that goes at its reader's pace, and so must delay nobody else.
    streamed_download,
  };

  explicit Admission(const Config& config) { configure(config); }
  void configure(const Config& config);

  // Waits until there is both a place and room in the buffer budget. Throws Error.
  Task<Gate::Pass> admit(Kind kind, OperationState& progress);

  size_t running() const { return foreground_.held() + background_.held() + awaited_.held(); }
  size_t queued() const {
    return foreground_.waiting() + background_.waiting() + awaited_.waiting();
  }

 private:
  Task<Gate::Pass> take_place(Kind kind, OperationState& progress);

  Gate foreground_{0, 0};
  Gate background_{0, 0};
  Gate awaited_{0, 0};
  Gate downloads_{0, 0, "buffer_budget"};
  // Only each client's quota limits these.
  Gate streamed_downloads_{UINT32_MAX, SIZE_MAX};
  uint64_t most_downloads_ = 0;
  Duration queue_timeout_{};
};

}  // namespace sandhost::detail
