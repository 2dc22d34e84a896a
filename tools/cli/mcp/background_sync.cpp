#include "mcp/background_sync.hpp"

#include <unistd.h>

#include <exception>
#include <stop_token>
#include <tuple>

#include "own_folder.hpp"

namespace sandhost::cli::mcp {

BackgroundSync::~BackgroundSync() {
  thread_ = {};
  for (const auto& [direction, outcome] : queue_) {
    outcome->error.emplace(ErrorCode::session_lost, "the session has ended");
    outcome->is_done = true;
  }
}

BackgroundSync::Ticket BackgroundSync::request(Direction direction) {
  queue_.emplace_back(direction, std::make_shared<Outcome>());
  if (queue_.size() == 1) start_next();
  return queue_.back().second;
}

void BackgroundSync::start_next() {
  thread_ = std::jthread([this, direction = queue_.front().first](const std::stop_token& stop) {
    const auto is_cancelled = [&stop] { return stop.stop_requested(); };
    try {
      report_ = direction == Direction::in ? folder_.copy_in(session_, is_cancelled)
                                           : folder_.copy_out(session_, is_cancelled);
    } catch (const Error& error) {
      error_ = error;
    } catch (const std::exception& error) {
      error_.emplace(ErrorCode::io_error, error.what());
    }
    std::ignore = ::write(wakeup_.write.get(), "!", 1);
  });
}

void BackgroundSync::advance() {
  char byte = 0;
  if (::read(wakeup_.read.get(), &byte, 1) != 1) return;
  thread_.join();
  SyncReport report = std::exchange(report_, {});
  if (is_dry_run_) list_changes(report);
  *queue_.front().second = {true, std::move(report.warnings), std::exchange(error_, std::nullopt),
                            report.is_complete};
  queue_.pop_front();
  if (!queue_.empty()) start_next();
}

}  // namespace sandhost::cli::mcp
