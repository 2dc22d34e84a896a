// An MCP server on standard input and output, with one session for the whole connection.
#pragma once

#include <sandhost/host.hpp>

#include <vector>

namespace sandhost::cli::mcp {

// Answers a client until its input ends, it stops reading, or a signal asks the process to stop.
// The first tool call opens a session with `options`, and copies `inputs` into it.
void serve_stdio(const Host& host, OpenSession options, std::vector<File> inputs);

}  // namespace sandhost::cli::mcp
