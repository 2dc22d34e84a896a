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
    // A file, an archive or a listing. Each may bring a whole window before it can be paused.
    download,
  };

  explicit Admission(const Config& config) { configure(config); }
  void configure(const Config& config);

  // Waits for a place, and then for room in the buffer budget. Throws Error.
  Task<Gate::Pass> admit(Kind kind, Progress& progress);

  size_t running() const { return foreground_.held() + background_.held(); }
  size_t queued() const { return foreground_.waiting() + background_.waiting(); }

 private:
  Gate foreground_{0, 0};
  Gate background_{0, 0};
  Gate downloads_{0, 0, "buffer_budget"};
  Duration queue_timeout_{};
};

}  // namespace sandhost::detail
