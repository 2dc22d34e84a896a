// The life of a server: serving, reloading, collecting garbage, draining and stopping.
#pragma once

#include <sandhost/host.hpp>

#include <atomic>
#include <chrono>
#include <exception>
#include <future>
#include <optional>
#include <string_view>

#include "core/metrics.hpp"
#include "core/settings.hpp"
#include "grpc/grpc_server.hpp"
#include "http/metrics_server.hpp"

namespace sandhost::server {

// Owns the host and the server of each protocol. Use it on the main thread, after block_signals().
// That thread must stay free to take signals, so whatever reads a file or calls a backend runs on
// another.
class Daemon {
 public:
  // Starts the host and begins to serve. Throws Error.
  Daemon(HostOptions options, const ServerSettings& settings);
  Daemon(const Daemon&) = delete;
  Daemon& operator=(const Daemon&) = delete;
  // Closes the host, stops serving, and waits for any reload or garbage collection.
  ~Daemon();

  // Acts on signals, as docs/operations.md describes, until it is time to stop. Returns once the
  // host is closed and every sandbox is gone.
  void run();

 private:
  using Clock = std::chrono::steady_clock;

  void start_draining();
  bool is_drained();
  void close_host();
  void start_reload();
  void finish_reload();
  void report_failed_reload(const std::exception& error);
  void collect_garbage_if_due();
  MetricsServer::Page page(std::string_view path) const;

  const HostOptions options_;
  ServerSettings settings_;
  Metrics metrics_;
  GrpcServer grpc_;
  const Host host_;
  // False from the start of draining. The metrics server's thread reads it.
  std::atomic<bool> is_serving_ = true;
  std::optional<MetricsServer> metrics_server_;
  Clock::time_point drain_deadline_;
  // True from a SIGHUP until its reload starts, which is after any earlier reload has ended.
  bool is_reload_requested_ = false;
  std::future<ServerSettings> reload_;
  Clock::time_point gc_started_at_ = Clock::now();
  std::future<void> gc_;
};

}  // namespace sandhost::server
