// Turns the result of an action into the text and pictures that a model reads.
#pragma once

#include <sandhost/result.hpp>

#include <cstddef>
#include <string>

#include "mcp/protocol.hpp"
#include "mcp/renderer.hpp"
#include "mcp/tools.hpp"

namespace sandhost::cli::mcp {

// The size of the largest file that read_file returns. Its base64 must fit in a 10 MiB message.
inline constexpr size_t kMaxFileBytes = size_t{7} << 20;

// Returns MCP's CallToolResult for `call`. Content that would make the message too large for
// clients is left out, with a note.
Json tool_result(const ToolAction& call, const Result& result, Renderer& renderer);

// Returns a CallToolResult that reports an error with this message.
Json tool_error(const std::string& message);

}  // namespace sandhost::cli::mcp
