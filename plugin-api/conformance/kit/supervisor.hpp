// The side of `sandhost plugin test` that outlives the plugin. It starts a worker, follows its
// progress, turns a crash or a hang into a failed case, and starts another worker for the rest.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "kit/reporter.hpp"
#include "kit/worker_process.hpp"

namespace sandhost::testing {

class Supervisor {
 public:
  // `timeout` is how long an ordinary case may take.
  Supervisor(std::vector<std::string> cases, std::chrono::milliseconds timeout, Reporter& reporter);

  // Runs the cases in child processes. Returns the signal that interrupted the run, or zero.
  int run(const SignalQueue& signals);
  // Runs the cases in this process, with no time limit.
  void run_here();
  // Removes what the workers that did not exit cleanly may have left in the backend's engine.
  void clean_engine(const SignalQueue& signals) const;

 private:
  using Clock = std::chrono::steady_clock;

  void work(const ProgressSink& report) const;
  Ending follow_worker(const SignalQueue& signals);
  void note(const Progress& progress);
  void begin_case(const std::string& name);
  void end_case();
  void blame_case(const Ending& ending);
  std::chrono::milliseconds time_allowed() const;

  std::vector<std::string> waiting_;
  std::chrono::milliseconds timeout_;
  Reporter* reporter_;

  // The case that is under way, the step that it has reached, and when each of them began.
  std::optional<CaseResult> current_;
  std::string step_;
  Clock::time_point case_began_;
  Clock::time_point step_began_;

  // The backend's name is empty until the plugin has answered a probe.
  std::string backend_;
  bool should_check_start_ = true;
  bool has_shown_claims_ = false;
  bool has_lost_worker_ = false;
  int hangs_ = 0;
  // The run stops once this is set.
  std::string reason_to_stop_;
};

}  // namespace sandhost::testing
