// The guest's entry point. Its flags decide whether it becomes a fork template, a keeper, an
// attacher, the player of a script, or the server of the host's jobs.
#include <sys/prctl.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdlib>
#include <exception>
#include <optional>
#include <string>
#include <tuple>
#include <utility>

#include "base/io.hpp"
#include "base/options.hpp"
#include "base/stray_fds.hpp"
#include "container/canary.hpp"
#include "container/inspection.hpp"
#include "container/keeper.hpp"
#include "container/replay.hpp"
#include "container/restrictions.hpp"
#include "container/supervisor.hpp"
#include "container/survey.hpp"
#include "posix/fd.hpp"
#include "posix/strings.hpp"
#include "protocol/protocol.hpp"
#include "server/guest_server.hpp"
#include "server/templates.hpp"
#include "stream/attachment.hpp"
#include "stream/host_stream.hpp"
#include "stream/relay.hpp"

namespace sandhost::guest {
namespace {

std::optional<Resumption> prepare_resumption(const GuestOptions& options) {
  if (!options.resumable) return std::nullopt;
  Resumption resumption{AttachmentListener(options.guarded_paths, options.relay_key)};
  // An engine may kill the process group of the command that started the guest.
  if (resumption.listener.is_relayed()) ::setsid();
  if (const std::chrono::milliseconds timeout(options.detached_ms); timeout.count() != 0) {
    resumption.attacher = resumption.listener.accept_first(timeout);
    resumption.terminations = watch_for_termination();
  }
  return resumption;
}

int run(Strings arguments) {
  GuestOptions options = GuestOptions::parse(arguments);
  if (options.help) {
    write_all(STDOUT_FILENO, GuestOptions::usage(), "standard output");
    return 0;
  }
  if (!options.template_arguments.empty() && options.pause_fd < 0) exec_fork_template(options);
  // This keeps code that runs as the same user out of the guest's memory and fds.
  if (!options.dumpable) ::prctl(PR_SET_DUMPABLE, 0);
  if (options.attach || options.resume) {
    options.attach ? attach_to_guest() : resume_with_guest();
    return 0;
  }
  if (!options.relay.empty()) {
    relay_once(options.relay);
    return 0;
  }
  std::string refusal = options.canary.empty() ? "" : check_canary(options.canary);
  if (options.keep_ms) {
    run_keeper(std::chrono::milliseconds(options.keep_ms), refusal);
    return 0;
  }
  if (!options.replay.empty()) {
    if (const auto exit_code = fork_and_replay(options.replay)) return *exit_code;
  }
  close_stray_fds(options);
  Survey survey;
  if (options.survey) {
    if (!survey.ask_for_flags(arguments)) return 0;
    options = GuestOptions::parse(arguments);
  }
  for (const std::string& name : options.unset_names) ::unsetenv(name.c_str());
  if (options.supervise) fork_under_supervisor(options);
  std::optional<Resumption> resumption = prepare_resumption(options);
  // A host that never came has died or given up, which is no failure of the sandbox's.
  if (resumption && options.detached_ms && !resumption->attacher) return 0;
  KeeperClient keeper = options.kept ? KeeperClient::join(refusal) : KeeperClient();
  protocol::Hello hello{.refusal = refusal};
  link_to_workspace(options);
  inspect_container(options, hello);
  apply_restrictions(options);
  GuestServer server(std::move(options), keeper, std::move(resumption));
  server.serve(std::move(hello));
  // On a backend where no process can leave the guest's process group, this ends the whole sandbox
  // at once.
  if (::getpgrp() == ::getpid()) ::kill(0, SIGKILL);
  return 0;
}

}  // namespace
}  // namespace sandhost::guest

int main(int argc, char** argv) {
  try {
    return sandhost::guest::run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    const std::string line = std::string("sandhost-guest: ") + error.what() + "\n";
    std::ignore = ::write(STDERR_FILENO, line.data(), line.size());
    return 1;
  }
}
