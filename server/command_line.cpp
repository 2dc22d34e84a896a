#include "command_line.hpp"

#include <CLI/CLI.hpp>
#include <nlohmann/json.hpp>

#include <string>

namespace sandhost::server {

std::variant<HostOptions, int> parse_command_line(int argc, char** argv) {
  CLI::App app("Serves sandboxes over gRPC.", "sandhost serve");
  app.footer(R"(Examples:
  sandhost serve --listen unix:/tmp/sandhost.sock
  sandhost serve --config sandhost.yaml --listen :7070 --metrics 127.0.0.1:9090

SIGHUP reloads the config. SIGTERM drains. SIGINT, or a second SIGTERM, stops at once.)");
  HostOptions options;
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
  app.add_option("--policy", options.policy, "A policy file, in place of the config's")
      ->type_name("FILE");
  add_key("--backend", "/default_backend", "NAME", "The default backend, for what no route takes");
  app.add_option("--config", options.config_file,
                 "Default: $SANDHOST_CONFIG, then ~/.config/sandhost/config.yaml")
      ->type_name("FILE");
  app.add_flag_callback(
      "-v,--verbose", [&] { keys["log_level"] = "debug"; }, "Log what the host does");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kExitFailure;
  }
  options.config = keys.dump();
  return options;
}

}  // namespace sandhost::server
