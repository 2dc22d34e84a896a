// sandhost-server, the program that `sandhost serve` starts.
#include <sandhost/host.hpp>

#include <chrono>
#include <cstdlib>
#include <exception>
#include <future>
#include <string_view>
#include <variant>

#include "command_line.hpp"
#include "core/log.hpp"
#include "core/settings.hpp"
#include "daemon.hpp"
#include "grpc/grpc_server.hpp"
#include "posix/process.hpp"
#include "signals.hpp"

namespace sandhost::server {
namespace {

// Loads the settings on another thread, so that SIGINT and SIGTERM work even if a file stalls.
// Nothing has been made yet, so the process can then exit without cleaning up.
ServerSettings load_settings_unless_stopped(const HostOptions& options) {
  std::future<ServerSettings> loading =
      std::async(std::launch::async, [&] { return ServerSettings::load(options); });
  while (loading.wait_for(std::chrono::milliseconds(50)) != std::future_status::ready) {
    if (is_stop_signal_pending()) std::_Exit(0);
  }
  return loading.get();
}

int serve(int argc, char** argv) {
  std::variant<HostOptions, int> parsed = parse_command_line(argc, argv);
  if (const int* status = std::get_if<int>(&parsed)) return *status;
  HostOptions& options = std::get<HostOptions>(parsed);
  options.log = [](LogLevel level, std::string_view message) { log_event(level, message); };
  const ServerSettings settings = load_settings_unless_stopped(options);
  set_log_level(settings.log_level);
  Daemon daemon(options, settings);
  daemon.run();
  set_exit_deadline(0);
  return 0;
}

}  // namespace
}  // namespace sandhost::server

// NOLINTNEXTLINE(bugprone-exception-escape): one escapes only if a failure cannot even be logged.
int main(int argc, char** argv) {
  namespace server = sandhost::server;
  server::block_signals();
  sandhost::set_open_file_limit();
  try {
    server::redirect_grpc_logs();
    return server::serve(argc, argv);
  } catch (const std::exception& error) {
    server::log_event(sandhost::LogLevel::error, error.what());
    server::set_exit_deadline(server::kExitFailure);
    return server::kExitFailure;
  }
}
