#include <fcntl.h>
#include <sys/prctl.h>

#include <csignal>
#include <cstdlib>
#include <tuple>

#include "container/canary.hpp"
#include "container/inspection.hpp"
#include "container/keeper.hpp"
#include "container/replay.hpp"
#include "container/restrictions.hpp"
#include "processes/environment.hpp"
#include "server/server.hpp"

namespace sandhost::guest {
namespace {

// Replaces the guest with a Python that loads its modules and then serves forks.
[[noreturn]] void become_template(const Options& options) {
  constexpr int kSourceFd = 4;
  const Strings& given = options.template_arguments;
  Strings arguments = driver_command(protocol::Driver::python, options.locate(given[0]));
  arguments.emplace_back("--template");
  arguments.insert(arguments.end(), given.begin() + 1, given.end());
  const int source = driver_source(protocol::Driver::python).release();
  check(source == kSourceFd ? ::fcntl(source, F_SETFD, 0) : ::dup2(source, kSourceFd), "dup2");
  execute(arguments, base_environment());
  fail("cannot start " + in_quotes(arguments[0]));
}

int run(const Strings& arguments) {
  Options options = Options::parse(arguments);
  if (options.help) {
    write_all(STDOUT_FILENO, Options::usage(), "standard output");
    return 0;
  }
  if (!options.template_arguments.empty() && options.pause_fd < 0) become_template(options);
  // Keeps code that runs as the same user out of the guest's memory and fds.
  ::prctl(PR_SET_DUMPABLE, 0);
  std::string refusal = options.canary.empty() ? "" : check_canary(options.canary);
  if (options.keep_ms) return keep(std::chrono::milliseconds(options.keep_ms), refusal);
  if (!options.replay.empty()) {
    if (const auto exit_code = fork_and_replay(options.replay)) return *exit_code;
  }
  const Keeper keeper = options.kept ? Keeper::join(refusal) : Keeper();
  protocol::Hello hello{.refusal = refusal};
  inspect_container(options, hello);
  apply_restrictions(options);
  Server server(std::move(options), keeper);
  server.serve(std::move(hello));
  // Where nothing can leave the guest's process group, this ends the whole sandbox at once.
  if (::getpgrp() == ::getpid()) ::kill(0, SIGKILL);
  return 0;
}

}  // namespace
}  // namespace sandhost::guest

// Replaces libstdc++'s, whose demangler would take the guest past its size limit.
namespace __gnu_cxx {                 // NOLINT(bugprone-reserved-identifier,cert-dcl58-cpp)
void __verbose_terminate_handler() {  // NOLINT(bugprone-reserved-identifier,readability-identifier-naming)
  std::abort();
}
}  // namespace __gnu_cxx

int main(int argc, char** argv) {
  try {
    return sandhost::guest::run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    const std::string line = std::string("sandhost-guest: ") + error.what() + "\n";
    std::ignore = ::write(STDERR_FILENO, line.data(), line.size());
    return 1;
  }
}
