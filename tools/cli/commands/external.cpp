// The subcommands that are programs of their own, so that `sandhost` need not load their libraries.
#include <unistd.h>

#include <string>
#include <vector>

#include "commands/commands.hpp"
#include "install_prefix.hpp"
#include "posix/error.hpp"
#include "posix/process.hpp"

namespace sandhost::cli {
namespace {

// Replaces this process with the program in `words`. Returns only on failure, with errno set.
void exec_program(std::vector<std::string> words, const CliArguments& arguments) {
  words.insert(words.end(), arguments.passed_through.begin(), arguments.passed_through.end());
  const std::vector<char*> pointers = c_str_array(words);
  ::execvp(pointers[0], pointers.data());
}

}  // namespace

int config_check(const CliArguments& arguments) {
  const HostOptions options = host_options(arguments, false);
  exec_program({install_prefix() / "lib/sandhost/sandhost-config-check", options.config_file,
                options.config, options.backend, options.options, options.policy},
               arguments);
  fail("cannot start sandhost-config-check; install sandhost again");
}

int image(const CliArguments& arguments) {
  exec_program({"python3", "-I", install_prefix() / "lib/sandhost/sandhost-image.pyz"}, arguments);
  fail("cannot start python3, which `sandhost image` needs");
}

int plugin_test(const CliArguments& arguments) {
  exec_program({install_prefix() / "lib/sandhost/sandhost-plugin-test"}, arguments);
  fail("cannot start sandhost-plugin-test; install sandhost again");
}

int serve(const CliArguments& arguments) {
  exec_program({install_prefix() / "bin/sandhost-server"}, arguments);
  fail(
      "cannot start sandhost-server, which comes with the Debian package or a checkout and not "
      "with pip");
}

}  // namespace sandhost::cli
