#include "config/tool_clients.hpp"

#include "script_drivers.hpp"

namespace sandhost::detail {

std::string_view node_tool_client() {
  return kNodeToolSource;
}

std::string_view tool_command() {
  return kToolCommandSource;
}

}  // namespace sandhost::detail
