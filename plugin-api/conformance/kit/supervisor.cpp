#include "kit/supervisor.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <cstring>
#include <iostream>
#include <sstream>
#include <utility>

#include "kit/advice.hpp"
#include "support/fixture.hpp"

namespace sandhost::testing {
namespace {

using Cause = Ending::Cause;
using Verdict = CaseResult::Verdict;

constexpr size_t kMaxFindings = 3;
constexpr int kSlowCaseFactor = 20;
// These two bound the time that a plugin can waste. A case that takes this long to fail has
// waited for something that never came, so it counts as a hang even if the host gave up first.
constexpr int kMaxHangs = 5;
constexpr auto kLongFailure = 60s;

bool is_check(const std::string& name) {
  return name == kStartCheck || name == kExitCheck;
}

std::string describe_signal(int number) {
  const char* name = ::sigabbrev_np(number);
  if (!name) return "signal " + std::to_string(number);
  return std::string("SIG") + name + " (" + ::sigdescr_np(number) + ")";
}

std::string describe_seconds(std::chrono::duration<double> time) {
  std::ostringstream text;
  text << time.count() << 's';
  return text.str();
}

void add_advice(CaseResult& result, std::string_view advice) {
  if (!advice.empty() && std::ranges::count(result.advice, advice) == 0) {
    result.advice.emplace_back(advice);
  }
}

void add_finding(CaseResult& result, std::string_view message) {
  if (result.verdict == Verdict::skipped) result.findings.clear();
  result.verdict = Verdict::failed;
  if (const size_t leak = message.find(kLeftBehind); leak != std::string::npos) {
    result.findings.emplace_back(message.substr(leak));
    add_advice(result, advice_on_leaks());
    return;
  }
  // GoogleTest opens the message of an ADD_FAILURE with this line.
  constexpr std::string_view kHeading = "Failed\n";
  if (message.starts_with(kHeading)) message.remove_prefix(kHeading.size());
  if (result.findings.size() < kMaxFindings) result.findings.emplace_back(message);
  add_advice(result, advice_on_case(result.name));
}

// A plugin that crashes in every case would otherwise dump core hundreds of times.
void stop_core_dumps() {
  rlimit limit{};
  ::getrlimit(RLIMIT_CORE, &limit);
  limit.rlim_cur = 0;
  ::setrlimit(RLIMIT_CORE, &limit);
}

}  // namespace

Supervisor::Supervisor(std::vector<std::string> cases, std::chrono::milliseconds timeout,
                       Reporter& reporter)
    : waiting_(std::move(cases)), timeout_(timeout), reporter_(&reporter) {}

int Supervisor::run(const SignalQueue& signals) {
  while (!waiting_.empty() && reason_to_stop_.empty()) {
    const Ending ending = follow_worker(signals);
    if (ending.cause == Cause::interrupted) {
      has_lost_worker_ = true;
      if (current_ && !is_check(current_->name)) waiting_.insert(waiting_.begin(), current_->name);
      reporter_->leave_out(waiting_, "the test received " + describe_signal(ending.number));
      return ending.number;
    }
    const bool is_clean_exit = current_ && current_->name == kExitCheck &&
                               ending.cause == Cause::exited && ending.number == 0;
    if (is_clean_exit) break;
    // A worker is stopped between two cases when the run gives up.
    if (current_ || reason_to_stop_.empty()) blame_case(ending);
    has_lost_worker_ = true;
    stop_core_dumps();
  }
  reporter_->leave_out(waiting_, reason_to_stop_);
  return 0;
}

void Supervisor::run_here() {
  work([this](const Progress& progress) { note(progress); });
  reporter_->leave_out(waiting_, reason_to_stop_);
}

void Supervisor::clean_engine(const SignalQueue& signals) const {
  if (!has_lost_worker_ || backend_.empty()) return;
  // The worker is killed once it has reported, so a fault at exit is not counted again.
  const auto collect = [this](const ProgressSink& report) {
    remove_leftovers(backend_);
    report({Progress::Kind::ended});
  };
  WorkerProcess worker(collect, signals);
  if (std::holds_alternative<Progress>(worker.next(Clock::now() + timeout_ / 2))) return;
  std::cerr << "sandhost: the engine may still have sandboxes of this test; run `sandhost gc` "
               "once the plugin is mended\n";
}

// This runs in the worker, which has a copy of the supervisor as it was at the fork.
void Supervisor::work(const ProgressSink& report) const {
  if (!should_check_start_ || check_start(report)) run_cases(waiting_, report);
  report({Progress::Kind::began, std::string(kExitCheck)});
  report({Progress::Kind::step, "at exit, after `close` had returned"});
}

Ending Supervisor::follow_worker(const SignalQueue& signals) {
  WorkerProcess worker([this](const ProgressSink& report) { work(report); }, signals);
  step_began_ = Clock::now();
  while (true) {
    const std::variant<Progress, Ending> news = worker.next(step_began_ + time_allowed());
    if (current_) current_->output += worker.take_output();
    if (const auto* ending = std::get_if<Ending>(&news)) return *ending;
    note(std::get<Progress>(news));
    if (!reason_to_stop_.empty()) return {Cause::timed_out};
  }
}

void Supervisor::note(const Progress& progress) {
  using enum Progress::Kind;
  if (progress.kind == began) begin_case(progress.text);
  if (!current_) return;
  if (progress.kind == step) {
    step_ = progress.text;
    step_began_ = Clock::now();
  } else if (progress.kind == probed) {
    backend_ = progress.text;
  } else if (progress.kind == claims) {
    if (!std::exchange(has_shown_claims_, true)) std::cout << progress.text << '\n' << std::flush;
  } else if (progress.kind == failed) {
    add_finding(*current_, progress.text);
  } else if (progress.kind == skipped && current_->verdict == Verdict::passed) {
    current_->verdict = Verdict::skipped;
    current_->findings = {progress.text};
  } else if (progress.kind == ended) {
    end_case();
  }
}

void Supervisor::begin_case(const std::string& name) {
  current_ = CaseResult{name};
  step_.clear();
  case_began_ = step_began_ = Clock::now();
  std::erase(waiting_, name);
  if (!is_check(name)) reporter_->announce(name);
}

void Supervisor::end_case() {
  CaseResult result = *std::exchange(current_, std::nullopt);
  step_began_ = Clock::now();
  result.time = step_began_ - case_began_;
  const bool has_hung = result.verdict == Verdict::hung;
  const bool is_start = result.name == kStartCheck;
  // After a hang, a start check shows whether the plugin now hangs whatever it is asked.
  should_check_start_ = has_hung;
  if (is_start && result.verdict == Verdict::failed) {
    reason_to_stop_ = "the plugin cannot run code";
  } else if (is_start && has_hung && hangs_ > 0) {
    reason_to_stop_ = "the plugin keeps hanging";
  } else if (has_hung || (result.is_failure() && result.time >= kLongFailure)) {
    if (++hangs_ == kMaxHangs) {
      reason_to_stop_ = std::to_string(kMaxHangs) + " cases have hung or taken a minute to fail";
    }
  }
  if (result.is_failure() || !is_check(result.name)) reporter_->add(std::move(result));
}

// Fails the case during which the worker ended. Between two cases that is the next one, so that
// every worker shortens the list.
void Supervisor::blame_case(const Ending& ending) {
  if (!current_) begin_case(waiting_.empty() ? std::string(kExitCheck) : waiting_.front());
  std::string finding;
  if (ending.cause == Cause::timed_out) {
    finding = "the plugin hung, and was killed after " + describe_seconds(time_allowed());
  } else if (ending.cause == Cause::killed) {
    finding = "the plugin crashed with " + describe_signal(ending.number);
  } else {
    finding = "the plugin ended its process with status " + std::to_string(ending.number);
  }
  if (!step_.empty()) finding += ", " + step_;
  if (current_->verdict == Verdict::skipped) current_->findings.clear();
  current_->verdict = ending.cause == Cause::timed_out ? Verdict::hung : Verdict::crashed;
  current_->findings.insert(current_->findings.begin(), finding);
  current_->advice.emplace(current_->advice.begin(), advice_on_ending(ending));
  end_case();
}

std::chrono::milliseconds Supervisor::time_allowed() const {
  if (!current_) return timeout_;
  if (is_check(current_->name)) return timeout_ / 2;
  return is_slow_case(current_->name) ? timeout_ * kSlowCaseFactor : timeout_;
}

}  // namespace sandhost::testing
