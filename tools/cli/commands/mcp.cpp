// `sandhost mcp`.
#include <sandhost/host.hpp>

#include <nlohmann/json.hpp>

#include <utility>
#include <vector>

#include "commands/commands.hpp"
#include "exit_status.hpp"
#include "files.hpp"
#include "mcp/renderer.hpp"
#include "mcp/server.hpp"
#include "server_connection.hpp"
#include "signals.hpp"

namespace sandhost::cli {
namespace {

bool ends_idle_sessions(const HostOptions& options) {
  if (const auto* server = server_of(options)) return server->ends_idle_sessions();
  const auto config = nlohmann::json::parse(check_config(options));
  return config.value(nlohmann::json::json_pointer("/sessions/when_idle"), "") == "end";
}

}  // namespace

int serve_mcp(const CliArguments& arguments) {
  std::vector<File> inputs = read_inputs(arguments.inputs);
  catch_signals();
  const HostOptions options = host_or_server_options(arguments, true);
  const Host host(options);
  mcp::SessionSetup setup{sandbox_options(arguments), std::move(inputs), arguments.folder,
                          arguments.dry_run};
  setup.options.durable = !ends_idle_sessions(options);
  mcp::Renderer renderer(arguments.max_output_chars, arguments.folder);
  return mcp::serve_stdio(host, std::move(setup), renderer) ? 0 : kExitFailure;
}

}  // namespace sandhost::cli
