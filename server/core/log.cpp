#include "core/log.hpp"

#include <google/protobuf/stubs/logging.h>
#include <grpc/support/log.h>
#include <spdlog/async_logger.h>
#include <spdlog/details/thread_pool.h>
#include <spdlog/sinks/stdout_sinks.h>

namespace sandhost::server {
namespace {

constexpr size_t kMostUnwrittenLines = 4096;

spdlog::level::level_enum spdlog_level(LogLevel level) {
  return static_cast<spdlog::level::level_enum>(spdlog::level::debug + static_cast<int>(level));
}

spdlog::logger& logger() {
  static const auto kWriter =
      std::make_shared<spdlog::details::thread_pool>(kMostUnwrittenLines, 1);
  static const auto kLogger = [] {
    auto made = std::make_shared<spdlog::async_logger>(
        "sandhost", std::make_shared<spdlog::sinks::stderr_sink_st>(), kWriter,
        spdlog::async_overflow_policy::overrun_oldest);
    // The message is an object that lacks its opening brace.
    made->set_pattern(R"({"time":"%Y-%m-%dT%T.%eZ","level":"%l",%v)",
                      spdlog::pattern_time_type::utc);
    return made;
  }();
  return *kLogger;
}

}  // namespace

void note(LogLevel level, std::string_view message, const Fields& fields) {
  if (!logger().should_log(spdlog_level(level))) return;
  Fields line{{"message", message}};
  line.update(fields);
  const std::string text = line.dump(-1, ' ', false, Fields::error_handler_t::replace);
  logger().log(spdlog_level(level), spdlog::string_view_t(text.data() + 1, text.size() - 1));
}

void set_log_level(LogLevel least) {
  logger().set_level(spdlog_level(least));
}

void take_over_library_logs() {
  gpr_set_log_function([](gpr_log_func_args* entry) {
    note(LogLevel::warning, entry->message, {{"library", "grpc"}});
  });
  google::protobuf::SetLogHandler(
      [](google::protobuf::LogLevel, const char*, int, const std::string& message) {
        note(LogLevel::warning, message, {{"library", "protobuf"}});
      });
}

}  // namespace sandhost::server
