#include "own_folder.hpp"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <stop_token>
#include <utility>

#include "console.hpp"
#include "signals.hpp"

namespace sandhost::cli {
namespace {

constexpr size_t kMaxKeptWarnings = 1000;

}  // namespace

void list_changes(const SyncReport& report) {
  for (const std::string& path : report.written) print_message("would write " + path);
  for (const std::string& path : report.deleted) print_message("would delete " + path);
}

bool OwnFolder::note(SyncReport report) {
  if (is_dry_run_) list_changes(report);
  for (std::string& warning : report.warnings) {
    if (warnings_.size() < kMaxKeptWarnings && std::ranges::count(warnings_, warning) == 0)
      warnings_.push_back(std::move(warning));
  }
  return report.is_complete;
}

void OwnFolder::copy_in(const Session& session) {
  note(folder_.copy_in(session, [] { return stop_signal() != 0; }));
}

std::jthread OwnFolder::keep_syncing(const Session& session) {
  if (is_dry_run_) return {};
  return std::jthread([this, &session](const std::stop_token& stop) {
    using Clock = std::chrono::steady_clock;
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any never;
    // A slow sync takes at most a fifth of the time.
    for (Clock::duration cost{}; !never.wait_for(lock, stop, std::chrono::seconds(1) + (4 * cost),
                                                 [&] { return stop.stop_requested(); });) {
      const auto began = Clock::now();
      try {
        note(folder_.copy_in(session));
        note(folder_.copy_out(session));
      } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
        // The last copy_out() meets the same failure if it lasts, and reports it.
      }
      cost = Clock::now() - began;
    }
  });
}

bool OwnFolder::copy_out(const Session& session, Result& result) {
  bool is_complete = false;
  try {
    is_complete = note(folder_.copy_out(session));
  } catch (const std::runtime_error& error) {
    warnings_.push_back(std::string("the changes did not all come back: ") + error.what());
  }
  result.warnings.insert(result.warnings.end(), warnings_.begin(), warnings_.end());
  return is_complete;
}

}  // namespace sandhost::cli
