// `sandhost mcp`.
#include <sandhost/host.hpp>

#include <utility>
#include <vector>

#include "commands/commands.hpp"
#include "exit_status.hpp"
#include "files.hpp"
#include "mcp/server.hpp"
#include "signals.hpp"

namespace sandhost::cli {

int serve_mcp(const CliArguments& arguments) {
  std::vector<File> inputs = read_inputs(arguments.inputs);
  catch_signals();
  const Host host(host_options(arguments, true));
  mcp::SessionSetup setup{sandbox_options(arguments), std::move(inputs), arguments.folder,
                          arguments.dry_run};
  return mcp::serve_stdio(host, std::move(setup)) ? 0 : kExitFailure;
}

}  // namespace sandhost::cli
