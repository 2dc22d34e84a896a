// sandhost-config-check, the program that `sandhost config check` starts. Its arguments are members
// of HostOptions, and any of them may be empty.
#include <sandhost/config.hpp>

#include <exception>
#include <iostream>
#include <string>
#include <vector>

#include "core/settings.hpp"

int main(int argc, char** argv) {
  if (argc != 6) {
    std::cerr << "usage: sandhost-config-check FILE SETTINGS BACKEND OPTIONS POLICY\n";
    return 1;
  }
  try {
    const sandhost::HostOptions options{.config_file = argv[1],
                                        .config = argv[2],
                                        .backend = argv[3],
                                        .options = argv[4],
                                        .policy = argv[5]};
    const std::vector<std::string> faults =
        sandhost::find_config_faults(options, sandhost::server::ServerSettings::find_faults);
    for (const std::string& fault : faults) std::cerr << "sandhost: " << fault << '\n';
    if (!faults.empty()) return 1;
    std::cout << (options.config_file.empty() ? "the config" : options.config_file) << ": ok\n";
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "sandhost: " << error.what() << '\n';
    return 1;
  }
}
