#include "core/log.hpp"

#include <spdlog/async_logger.h>
#include <spdlog/details/thread_pool.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <memory>
#include <string>

namespace sandhost::server {
namespace {

constexpr size_t kMaxQueuedLines = 4096;

spdlog::level::level_enum spdlog_level(LogLevel level) {
  return static_cast<spdlog::level::level_enum>(spdlog::level::debug + static_cast<int>(level));
}

spdlog::logger& logger() {
  static const auto kWriter = std::make_shared<spdlog::details::thread_pool>(kMaxQueuedLines, 1);
  static const auto kLogger = [] {
    auto made = std::make_shared<spdlog::async_logger>(
        "sandhost", std::make_shared<spdlog::sinks::stderr_sink_st>(), kWriter,
        spdlog::async_overflow_policy::overrun_oldest);
    // %v is a JSON object without its opening brace, so it continues the one begun here.
    made->set_pattern(R"({"time":"%Y-%m-%dT%T.%eZ","level":"%l",%v)",
                      spdlog::pattern_time_type::utc);
    return made;
  }();
  return *kLogger;
}

}  // namespace

void log_event(LogLevel level, std::string_view message, const LogFields& fields) {
  if (!logger().should_log(spdlog_level(level))) return;
  LogFields line{{"message", message}};
  line.update(fields);
  // Only ASCII is written, so that a caller's id cannot drive a terminal or seem to end the line.
  const std::string text = line.dump(-1, ' ', true, LogFields::error_handler_t::replace);
  logger().log(spdlog_level(level), spdlog::string_view_t(text.data() + 1, text.size() - 1));
}

void log_call(std::string_view message, const std::string& id, const std::string& trace_id,
              const LogFields& fields) {
  LogFields line{{"id", id}};
  if (!trace_id.empty()) line["trace_id"] = trace_id;
  line.update(fields);
  log_event(LogLevel::info, message, line);
}

void set_log_level(LogLevel least) {
  logger().set_level(spdlog_level(least));
}

}  // namespace sandhost::server
