#include "core/log.hpp"

#include <spdlog/async_logger.h>
#include <spdlog/details/thread_pool.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <chrono>
#include <memory>
#include <string>
#include <thread>

namespace sandhost::server {
namespace {

constexpr size_t kMaxQueuedLines = 4096;
constexpr std::chrono::milliseconds kWriterPause{10};

// Pauses the log's thread when it has caught up. A busy server then wakes that thread once for many
// lines, while a line that comes alone is still written at once.
class PausingSink : public spdlog::sinks::stderr_sink_st {
 public:
  explicit PausingSink(spdlog::details::thread_pool& writer) : writer_(writer) {}

  void log(const spdlog::details::log_msg& line) override {
    spdlog::sinks::stderr_sink_st::log(line);
    if (writer_.queue_size() == 0) std::this_thread::sleep_for(kWriterPause);
  }

 private:
  spdlog::details::thread_pool& writer_;
};

spdlog::level::level_enum spdlog_level(LogLevel level) {
  return static_cast<spdlog::level::level_enum>(spdlog::level::debug + static_cast<int>(level));
}

spdlog::logger& logger() {
  static const auto kWriter = std::make_shared<spdlog::details::thread_pool>(kMaxQueuedLines, 1);
  static const auto kLogger = [] {
    auto made = std::make_shared<spdlog::async_logger>(
        "sandhost", std::make_shared<PausingSink>(*kWriter), kWriter,
        spdlog::async_overflow_policy::overrun_oldest);
    // %v is a JSON object without its opening brace, so it continues the one begun here.
    made->set_pattern(R"({"time":"%Y-%m-%dT%T.%eZ","level":"%l",%v)",
                      spdlog::pattern_time_type::utc);
    return made;
  }();
  return *kLogger;
}

// Logs the members of `head`, and then those of `fields`. Their texts are joined, which takes less
// time than joining the objects.
void log_members(LogLevel level, const LogFields& head, const LogFields& fields) {
  if (!logger().should_log(spdlog_level(level))) return;
  // Only ASCII is written, so that a caller's id cannot drive a terminal or seem to end the line.
  const auto without_opening = [](const LogFields& object) {
    return object.dump(-1, ' ', true, LogFields::error_handler_t::replace).erase(0, 1);
  };
  std::string text = without_opening(head);
  if (!fields.empty()) {
    text.back() = ',';
    text += without_opening(fields);
  }
  logger().log(spdlog_level(level), spdlog::string_view_t(text));
}

}  // namespace

void log_event(LogLevel level, std::string_view message, const LogFields& fields) {
  log_members(level, {{"message", message}}, fields);
}

void log_call(std::string_view message, const std::string& id, const std::string& trace_id,
              const LogFields& fields) {
  LogFields head;
  head["message"] = message;
  head["id"] = id;
  if (!trace_id.empty()) head["trace_id"] = trace_id;
  log_members(LogLevel::info, head, fields);
}

void set_log_level(LogLevel least) {
  logger().set_level(spdlog_level(least));
}

}  // namespace sandhost::server
