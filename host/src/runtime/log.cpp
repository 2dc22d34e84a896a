#include "runtime/log.hpp"

// The few parts of spdlog that are used are compiled in, because loading its shared library would
// slow every start.
#undef SPDLOG_COMPILED_LIB
#undef SPDLOG_SHARED_LIB
#include <spdlog/logger.h>
#include <spdlog/sinks/base_sink.h>

#include <algorithm>
#include <mutex>

namespace sandhost::detail {

class CallbackSink : public spdlog::sinks::base_sink<std::mutex> {
 public:
  explicit CallbackSink(Log::Sink callback) : callback_(std::move(callback)) {}

  void close() {
    const std::scoped_lock lock(mutex_);
    callback_ = nullptr;
  }

 private:
  void sink_it_(const spdlog::details::log_msg& message) override {
    if (!callback_) return;
    callback_(static_cast<LogLevel>(message.level - spdlog::level::debug),
              {message.payload.data(), message.payload.size()});
  }
  void flush_() override {}

  Log::Sink callback_;
};

Log::Log(Sink sink, LogLevel least) : least_(std::make_shared<std::atomic<LogLevel>>(least)) {
  if (!sink) return;
  sink_ = std::make_shared<CallbackSink>(std::move(sink));
  logger_ = std::make_shared<spdlog::logger>("sandhost", sink_);
  logger_->set_level(spdlog::level::debug);
  logger_->set_error_handler([](const std::string& /*sink's exception*/) {});
}

void Log::close() const {
  if (sink_) sink_->close();
}

void Log::write(LogLevel level, std::string message) const {
  // A caller's text must not be able to forge a line or drive a terminal.
  std::ranges::replace_if(message, [](unsigned char c) { return c < ' ' || c == 0x7F; }, ' ');
  logger_->log(
      static_cast<spdlog::level::level_enum>(spdlog::level::debug + static_cast<int>(level)),
      spdlog::string_view_t(message));
}

}  // namespace sandhost::detail
