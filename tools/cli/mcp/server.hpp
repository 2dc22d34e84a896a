// An MCP server on standard input and output, with one session for the whole connection.
#pragma once

#include <sandhost/host.hpp>

#include "mcp/lazy_session.hpp"
#include "mcp/renderer.hpp"

namespace sandhost::cli::mcp {

// Answers a client until its input ends, it stops reading, or a signal asks the process to stop.
// The first tool call opens the session. Returns false if the last changes to a folder could not
// come back.
bool serve_stdio(const Host& host, SessionSetup setup, Renderer& renderer);

}  // namespace sandhost::cli::mcp
