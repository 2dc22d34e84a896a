// Locates the files that are installed with the library. Every path is relative to the library's
// own location, so an installed tree can be moved. No function here touches the file system.
#pragma once

#include <filesystem>

namespace sandhost::detail {

// Returns the folder that holds the plugins that ship with sandhost.
std::filesystem::path bundled_plugin_folder();

// Returns the path of the guest's executable.
std::filesystem::path guest_program();

// Returns the path of the module that gives the proxy its TLS.
std::filesystem::path tls_module();

}  // namespace sandhost::detail
