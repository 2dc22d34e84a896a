// Implements --server, by loading the module that holds the gRPC client.
#pragma once

#include <sandhost/host.hpp>

#include "arguments.hpp"
#include "client/server_client.hpp"

namespace sandhost::cli {

// Does as host_options() does, except that with --server it connects, and returns options that
// hand the host's work to the server. It then throws Error if there is no such module, if the
// server cannot be reached or refuses the client, or if a signal asks the process to stop.
HostOptions host_or_server_options(const CliArguments& arguments, bool warm);

// Returns the client that is in `options`, or null for a host in this process.
inline const client::ServerClient* server_of(const HostOptions& options) {
  return static_cast<const client::ServerClient*>(options.delegate.get());
}

}  // namespace sandhost::cli
