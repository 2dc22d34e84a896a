// sandhost serve: the command line, and the process's life.
#include <sys/resource.h>

#include <CLI/CLI.hpp>

#include <csignal>

#include "core/log.hpp"
#include "http/metrics_server.hpp"
#include "grpc/service.hpp"

namespace sandhost::server {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kOwnFailure = 125;

sigset_t awaited_signals() {
  sigset_t signals;
  ::sigemptyset(&signals);
  for (const int number : {SIGHUP, SIGINT, SIGTERM, SIGPIPE}) ::sigaddset(&signals, number);
  return signals;
}

class Server {
 public:
  Server(HostOptions options, const Settings& settings)
      : options_(std::move(options)),
        settings_(settings),
        listener_(settings.fixed),
        host_(options_) {
    if (const auto& address = settings.fixed.metrics) {
      monitor_.emplace(*address, [this](std::string_view path) { return page(path); });
    }
    service_.emplace(host_, listener_, metrics_, settings);
    listener_.loop().start();
  }
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  ~Server() {
    is_ready_ = false;
    enter(Service::Phase::stopping);
    host_.close();
    enter(Service::Phase::stopped);
    listener_.stop();
  }

  void run() {
    Fields where{{"address", listener_.address().text()}, {"version", version()}};
    if (monitor_) where["metrics"] = monitor_->address().text();
    note(LogLevel::info, "listening", where);
    const sigset_t signals = awaited_signals();
    while (is_ready_ || (Clock::now() < drained_by_ && is_in_use())) {
      const timespec pause = is_ready_ ? timespec{1, 0} : timespec{0, 50'000'000};
      const int number = ::sigtimedwait(&signals, nullptr, &pause);
      if (number == SIGINT || (number == SIGTERM && !is_ready_)) break;
      if (number == SIGTERM) drain();
      if (number == SIGHUP) reload();
      if (is_ready_) tidy();
    }
    note(LogLevel::info, "stopping");
  }

 private:
  void enter(Service::Phase phase) {
    listener_.loop().call([&] { service_->enter(phase); });
  }

  void drain() {
    is_ready_ = false;
    drained_by_ = Clock::now() + settings_.drain_timeout;
    enter(Service::Phase::draining);
    note(LogLevel::info, "draining", {{"sessions", host_.load().sessions}});
  }

  bool is_in_use() {
    bool has_work = false;
    listener_.loop().call([&] { has_work = service_->has_work(); });
    return has_work || host_.load().sessions > 0;
  }

  void reload() {
    try {
      Settings fresh = Settings::load(options_);
      if (fresh.fixed != settings_.fixed) {
        throw Error("BadConfig",
                    "only a restart changes server.listen, advertise, metrics, max_message and the "
                    "paths under tls");
      }
      host_.reload();
      settings_ = std::move(fresh);
    } catch (const std::exception& error) {
      metrics_.count_reload(false);
      return note(LogLevel::error, "kept the old config", {{"reason", error.what()}});
    }
    listener_.loop().call([this] { service_->configure(settings_); });
    metrics_.count_reload(true);
    set_log_level(settings_.log_level);
    note(LogLevel::info, "reloaded");
  }

  // A replica that was killed leaves objects that only another can remove.
  void tidy() {
    listener_.loop().post([this] {
      service_->forget_old_ids();
      service_->drop_unread_results();
    });
    if (Clock::now() < swept_at_ + settings_.gc_interval ||
        (sweep_.valid() && sweep_.wait_for(0s) != std::future_status::ready)) {
      return;
    }
    swept_at_ = Clock::now();
    sweep_ = std::async(std::launch::async, [this] {
      for (const Sweep& each : host_.collect_garbage()) {
        if (each.removed.empty() && each.problem.empty()) continue;
        note(each.problem.empty() ? LogLevel::info : LogLevel::warning, "swept",
             {{"backend", each.backend},
              {"removed", each.removed.size()},
              {"problem", each.problem}});
      }
    });
  }

  Monitor::Page page(std::string_view path) const {
    try {
      if (path == "/metrics") return {200, metrics_.report(host_.load())};
    } catch (const Error&) {
      return {503, "stopping\n"};
    }
    if (path == "/readyz" && !is_ready_) return {503, "draining\n"};
    if (path == "/readyz" || path == "/healthz") return {200, "ok\n"};
    return {404, "try /metrics, /healthz or /readyz\n"};
  }

  const HostOptions options_;
  Settings settings_;
  Metrics metrics_;
  Listener listener_;
  const Host host_;
  std::atomic<bool> is_ready_ = true;
  std::optional<Monitor> monitor_;
  std::optional<Service> service_;
  Clock::time_point drained_by_;
  Clock::time_point swept_at_ = Clock::now();
  std::future<void> sweep_;
};

int serve(int argc, char** argv) {
  CLI::App app("Serves sandboxes over gRPC.", "sandhost serve");
  app.footer(R"(Examples:
  sandhost serve --listen unix:/tmp/sandhost.sock
  sandhost serve --config sandhost.yaml --listen :7070 --metrics 127.0.0.1:9090

SIGHUP reloads the config. SIGTERM drains. SIGINT, or a second SIGTERM, stops at once.)");
  HostOptions options{
      .log = [](LogLevel level, std::string_view message) { note(level, message); }};
  nlohmann::json keys = nlohmann::json::object();
  const auto add_key = [&](const std::string& flag, const char* key, const char* type,
                           const char* summary) {
    app.add_option_function<std::string>(
           flag,
           [&keys, key](const std::string& value) {
             keys[nlohmann::json::json_pointer(key)] = value;
           },
           summary)
        ->type_name(type);
  };
  add_key("--listen", "/server/listen", "ADDRESS",
          "unix:PATH or HOST:PORT (default: a socket of your own)");
  add_key("--advertise", "/server/advertise", "HOST:PORT",
          "Where clients reach this one of several replicas");
  add_key("--metrics", "/server/metrics", "HOST:PORT",
          "Serve /metrics, /healthz and /readyz over HTTP");
  add_key("--policy", "/policy", "FILE", "A policy file, in place of the config's");
  add_key("--backend", "/default_backend", "NAME", "The default backend, for what no route takes");
  app.add_option("--config", options.config_file,
                 "Default: $SANDHOST_CONFIG, then ~/.config/sandhost/config.yaml")
      ->type_name("FILE");
  app.add_flag_callback(
      "-v,--verbose", [&] { keys["log_level"] = "debug"; }, "Log what the host does");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kOwnFailure;
  }
  options.config = keys.dump();
  const Settings settings = Settings::load(options);
  set_log_level(settings.log_level);
  Server(options, settings).run();
  return 0;
}

}  // namespace
}  // namespace sandhost::server

// NOLINTNEXTLINE(bugprone-exception-escape): only if the failure cannot even be logged
int main(int argc, char** argv) {
  namespace server = sandhost::server;
  // Before any thread starts, so that all inherit it.
  const sigset_t signals = server::awaited_signals();
  ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &files);
  try {
    server::take_over_library_logs();
    return server::serve(argc, argv);
  } catch (const std::exception& error) {
    server::note(sandhost::LogLevel::error, error.what());
    return server::kOwnFailure;
  }
}
