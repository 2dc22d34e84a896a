// The `sandhost` program.
#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <exception>
#include <tuple>

#include "command_line.hpp"
#include "console.hpp"
#include "exit_status.hpp"
#include "posix/process.hpp"

namespace sandhost::cli {
namespace {

void prepare_process() {
  // If a standard stream were left closed, its number could be given to a sandbox's socket.
  for (int fd = 0; fd <= STDERR_FILENO; ++fd) {
    if (::fcntl(fd, F_GETFD) < 0) ::open("/dev/null", O_RDWR);
  }
  // With a handler, a write past `ulimit -f` fails like any other, and the sandbox is cleaned up.
  std::ignore = std::signal(SIGXFSZ, [](int) {});
  // Each open session takes two fds.
  set_open_file_limit();
}

}  // namespace
}  // namespace sandhost::cli

int main(int argc, char** argv) {
  namespace cli = sandhost::cli;
  try {
    cli::prepare_process();
    const int status = cli::run_command_line(argc, argv);
    cli::flush_log_messages();
    return cli::output_was_lost() ? cli::kExitFailure : status;
  } catch (const std::exception& error) {
    cli::flush_log_messages();
    cli::print_error(error);
    // A signal may have cut short the connecting to a server.
    const int signalled = cli::signal_exit_status();
    return signalled && !cli::output_was_lost() ? signalled : cli::kExitFailure;
  }
}
