#include "exit_status.hpp"

#include <csignal>
#include <cstdint>
#include <string>

#include "console.hpp"
#include "signals.hpp"

namespace sandhost::cli {
namespace {

void report_cut_output(const std::string& stream, uint64_t dropped) {
  if (dropped == 0) return;
  print_message("output was cut: " + std::to_string(dropped) +
                " bytes were dropped from the middle of " + stream +
                "; raise `limits.output` to keep them");
}

}  // namespace

int signal_exit_status() {
  return stop_signal() ? 128 + stop_signal() : 0;
}

int report_result(const Result& result, bool quietly) {
  report_cut_output("standard output", result.out_dropped);
  report_cut_output("standard error", result.err_dropped);
  if (!quietly) {
    for (const std::string& warning : result.warnings) print_message(warning);
    for (const Denial& denial : result.denials) print_message("denied by policy: " + denial.reason);
    // The code's interpreter has already printed an exception's traceback.
    const bool was_shown =
        result.status == Status::error && result.error && !result.error->traceback.empty();
    if (result.error && !was_shown) {
      print_message(std::string(to_string(result.status)) + ": " + result.error->message);
    }
  }
  switch (result.status) {
    // The code may have ended before a signal, or a closed pipe, cut its output short.
    case Status::ok: return signal_exit_status();
    case Status::error:
      return result.exit_code.value_or(0) == 0 ? kExitFailure : result.exit_code.value_or(0);
    case Status::timeout: return kExitTimeout;
    case Status::out_of_memory: return 128 + SIGKILL;
    case Status::cancelled: return 128 + (stop_signal() ? stop_signal() : SIGINT);
    default: return kExitFailure;
  }
}

}  // namespace sandhost::cli
