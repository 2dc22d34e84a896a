// `sandhost config check`.
#include <sandhost/host.hpp>

#include "commands/commands.hpp"
#include "console.hpp"

namespace sandhost::cli {

int config_check(const CliArguments& arguments) {
  try {
    check_config({.config_file = arguments.file});
  } catch (const Error& error) {
    print_message(error.what());
    return 1;
  }
  write_stdout((arguments.file.empty() ? "the config" : arguments.file) + ": ok\n");
  return 0;
}

}  // namespace sandhost::cli
