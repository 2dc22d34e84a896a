// The MCP tools, which tools.json describes, and the action that each call stands for.
#pragma once

#include <sandhost/action.hpp>

#include <cstddef>
#include <string>

#include "mcp/protocol.hpp"

namespace sandhost::cli::mcp {

// What one call of a tool asks for.
struct ToolAction {
  Action action;
  // The number of characters that read_file skips.
  size_t offset = 0;
};

// Returns the array of tools, as `tools/list` gives it.
const Json& tools();

// Returns the element of tools() with this name, or null.
const Json* find_tool(const std::string& name);

// Returns the action for a call of `tool`. Throws Error if its schema does not allow `arguments`.
ToolAction action_for(const Json& tool, const Json& arguments);

}  // namespace sandhost::cli::mcp
