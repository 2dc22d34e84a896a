// The host's log, which goes to the callback in HostOptions.
#pragma once

#include <sandhost/host.hpp>

#include <fmt/core.h>

#include <atomic>
#include <functional>
#include <memory>
#include <string>

namespace spdlog {
class logger;  // NOLINT(readability-identifier-naming)
}

namespace sandhost::detail {

class CallbackSink;

// The logger of one host. It does not use spdlog's global logger, which belongs to the embedder.
// Every method is thread-safe, and copies share one sink and one level.
class Log {
 public:
  using Sink = std::function<void(LogLevel, std::string_view)>;

  // With an empty `sink`, nothing is logged.
  Log(Sink sink, LogLevel least);

  // Messages below `least` are dropped.
  void set_level(LogLevel least) const { *least_ = least; }
  // Destroys the sink once any call to it has returned. A copy of the log that an abandoned thread
  // still holds then writes nothing.
  void close() const;

  // Formats and logs one message.
  template <class... Arguments>
  void operator()(LogLevel level, fmt::format_string<Arguments...> format,
                  Arguments&&... arguments) const {
    if (logger_ && level >= *least_) {
      write(level, fmt::format(format, std::forward<Arguments>(arguments)...));
    }
  }

 private:
  void write(LogLevel level, std::string message) const;

  std::shared_ptr<CallbackSink> sink_;
  std::shared_ptr<spdlog::logger> logger_;
  std::shared_ptr<std::atomic<LogLevel>> least_;
};

}  // namespace sandhost::detail
