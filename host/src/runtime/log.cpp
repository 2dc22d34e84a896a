#include "runtime/log.hpp"

// The little of spdlog that is used is compiled in: loading all of it slows every start.
#undef SPDLOG_COMPILED_LIB
#undef SPDLOG_SHARED_LIB
#include <spdlog/logger.h>
#include <spdlog/sinks/base_sink.h>

#include <algorithm>
#include <mutex>

namespace sandhost::detail {
namespace {

class CallbackSink : public spdlog::sinks::base_sink<std::mutex> {
 public:
  explicit CallbackSink(std::function<void(LogLevel, std::string_view)> callback)
      : callback_(std::move(callback)) {}

 private:
  void sink_it_(const spdlog::details::log_msg& message) override {
    callback_(static_cast<LogLevel>(message.level - spdlog::level::debug),
              {message.payload.data(), message.payload.size()});
  }
  void flush_() override {}

  std::function<void(LogLevel, std::string_view)> callback_;
};

}  // namespace

Log::Log(std::function<void(LogLevel, std::string_view)> sink, LogLevel least) : least_(least) {
  if (!sink) return;
  logger_ =
      std::make_shared<spdlog::logger>("sandhost", std::make_shared<CallbackSink>(std::move(sink)));
  logger_->set_level(spdlog::level::debug);
  logger_->set_error_handler([](const std::string& /*sink's exception*/) {});
}

void Log::write(LogLevel level, std::string message) const {
  // A caller's text must not be able to forge a line or drive a terminal.
  std::ranges::replace_if(message, [](unsigned char c) { return c < ' ' || c == 0x7F; }, ' ');
  logger_->log(
      static_cast<spdlog::level::level_enum>(spdlog::level::debug + static_cast<int>(level)),
      spdlog::string_view_t(message));
}

}  // namespace sandhost::detail
