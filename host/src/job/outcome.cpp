#include "job/outcome.hpp"

#include <fmt/core.h>

#include <cstring>

#include "base/error_text.hpp"

namespace sandhost::detail {
namespace {

using protocol::EndReason;

// Real-time signals have no names.
constexpr int kLastNamedSignal = 31;

// The guest could not do the job. For a run or a command, this means that no code was started.
void set_guest_failure(const GuestJob& job, Result& result) {
  if (!result.error) result.error = Failure::of(ErrorCode::io_error, "the guest gave no reason");
  Failure& error = *result.error;
  const bool is_run = job.type == protocol::Type::run;
  result.status =
      is_run && error.code != ErrorCode::disk_full ? Status::unavailable : Status::error;
  if (is_run && error.code == ErrorCode::not_found) {
    const std::string what =
        job.package.empty() ? "it" : fmt::format("it (the Debian package is {})", job.package);
    error.message +=
        "; install " + what + ", or name another program under `languages` in the config";
  }
}

Failure killed_by(int signal) {
  const char* meaning = signal > 0 && signal <= kLastNamedSignal
                            ? ::strsignal(signal)  // NOLINT(concurrency-mt-unsafe)
                            : "unnamed";
  return Failure::of(ErrorCode::signal,
                     fmt::format("it was killed by signal {} ({})", signal, meaning));
}

}  // namespace

void copy_outcome(const protocol::Outcome& outcome, Result& result) {
  const auto bounded = [](const std::string& text) {
    return text.substr(0, protocol::kMaxErrorBytes);
  };
  if (!outcome.error_name.empty()) {
    result.error = {bounded(outcome.error_name), bounded(outcome.error_message),
                    bounded(outcome.traceback), outcome.error_code()};
  }
  result.usage = {std::chrono::duration<double, std::micro>(outcome.cpu_microseconds),
                  outcome.peak_memory_bytes};
  result.timing.run = Duration(outcome.elapsed_ms);
  result.state_lost = outcome.began_without_state || outcome.ended_without_state;
  if (outcome.began_without_state) {
    result.warnings.emplace_back(
        "the session's state was lost before this run: its interpreter had ended and was "
        "restarted. Variables are gone; files remain");
  }
  if (outcome.ended_without_state) {
    result.warnings.emplace_back(
        "the session's state was lost: its interpreter ended in this run and will be restarted. "
        "Variables are gone; files remain");
  }
}

void set_status(const protocol::Outcome& outcome, const GuestJob& job, uint64_t memory_limit,
                Result& result) {
  if (outcome.ending == EndReason::failed || outcome.ending == EndReason::stopped) {
    return set_guest_failure(job, result);
  }
  if (!job.runs_code()) return;
  result.exit_code = outcome.exit_code;
  result.status = outcome.exit_code == 0 ? Status::ok : Status::error;
  if (outcome.ending == EndReason::out_of_memory) {
    set_out_of_memory(memory_limit, result);
  } else if (outcome.raised_memory_error() && !result.ok()) {
    result.status = Status::out_of_memory;
  } else if (outcome.signal != 0 && !result.error) {
    result.error = killed_by(outcome.signal);
  }
}

void set_out_of_memory(uint64_t memory_limit, Result& result) {
  set_failure(result, {ErrorCode::out_of_memory,
                       "it used more than its memory limit of " + describe_size(memory_limit)});
}

void set_failure(Result& result, const Error& error) {
  std::string traceback = result.error ? std::move(result.error->traceback) : std::string();
  result.status = error.status();
  result.error = error.failure();
  result.error->traceback = std::move(traceback);
}

}  // namespace sandhost::detail
