// Finds the engine as the docker CLI does, from the options, the environment and the CLI's files.
#pragma once

#include <string>

#include "common/json.hpp"
#include "common/net/route.hpp"

namespace sandhost::bundled::docker {

// Returns the route to the engine. The options `host` and `context` come first, then the CLI's
// variables and current context, and then the default sockets. Throws Error.
HttpRoute find_engine(const Json& options);

// Returns the folder that holds the CLI's settings.
std::string cli_config_folder();

// Parses one of the CLI's files. Returns null if the file is missing or empty, and throws Error if
// it is not JSON.
Json read_cli_file(const std::string& path);

}  // namespace sandhost::bundled::docker
