// The sources of the clients through which node and the shell call tools.
#pragma once

#include <string_view>

namespace sandhost::detail {

std::string_view node_tool_client();
std::string_view tool_command();

}  // namespace sandhost::detail
