#include "server/templates.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <memory>
#include <stdexcept>
#include <system_error>
#include <utility>

#include <sandhost/guest.h>

#include "base/error.hpp"
#include "base/io.hpp"
#include "base/poller.hpp"
#include "posix/error.hpp"
#include "posix/fd.hpp"
#include "posix/strings.hpp"
#include "processes/driver_connection.hpp"
#include "processes/drivers.hpp"
#include "processes/environment.hpp"
#include "processes/package_folders.hpp"
#include "processes/piped_process.hpp"
#include "processes/process_manager.hpp"
#include "protocol/protocol.hpp"

namespace sandhost::guest {
namespace {

// `mode` is the argument that tells drivers/python/main.py which kind of template to be.
Strings template_command(const GuestOptions& options, const char* mode) {
  const Strings& given = options.template_arguments;
  Strings arguments = driver_command(protocol::Driver::python, options.resolve_program(given[0]));
  arguments.emplace_back(mode);
  arguments.insert(arguments.end(), given.begin() + 1, given.end());
  return arguments;
}

// Starts the interpreter and waits until it is ready. Returns null on failure, which the host's own
// `warm` job will meet again and report.
std::unique_ptr<PipedProcess> start_snapshot_template(SandboxState& sandbox) {
  set_up_package_folders(sandbox.options, sandbox.environment);
  LaunchSpec launch{.arguments = template_command(sandbox.options, "--snapshot"),
                    .environment = sandbox.environment,
                    .folder = sandbox.workspace.path()};
  std::unique_ptr<PipedProcess> python;
  try {
    python = std::make_unique<PipedProcess>(sandbox.processes, std::move(launch),
                                            protocol::Driver::python);
  } catch (const std::system_error&) {
    return nullptr;
  }
  DriverConnection& driver = python->driver;
  for (Poller poller; driver.is_open() && !driver.next_message(); driver.exchange()) {
    poller.clear();
    driver.watch(poller);
    python->watch_while_idle(poller);
    poller.wait();
    python->step_while_idle(poller);
  }
  python->discard_output();
  if (driver.is_open()) return python;
  sandbox.processes.kill_all();
  return nullptr;
}

// glibc maps the first large block apart. Once that is freed, it takes the second from the heap,
// and keeps the room afterwards.
void grow_heap() {
  for (int round = 0; round < 2; ++round) {
    void* volatile block = std::malloc(size_t{512} << 10);
    std::free(block);
  }
}

}  // namespace

void exec_fork_template(const GuestOptions& options) {
  const Strings arguments = template_command(options, "--template");
  const int source = driver_source().release();
  // Either call leaves the source open across exec.
  check(source == kDriverSourceFd ? ::fcntl(source, F_SETFD, 0) : ::dup2(source, kDriverSourceFd),
        "dup2");
  Strings environment = base_environment();
  set_up_package_folders(options, environment);
  execute(arguments, environment);
  fail("cannot start " + in_quotes(arguments[0]));
}

Fd pause_for_snapshot(SandboxState& sandbox) {
  Fd plugin = take_inherited_fd(sandbox.options.pause_fd, SANDHOST_GUEST_PAUSE);
  std::unique_ptr<PipedProcess> python;
  if (!sandbox.options.template_arguments.empty()) python = start_snapshot_template(sandbox);
  // These two steps spare each copy from growing its heap and from listing the processes.
  grow_heap();
  if (python) python->handle.restart_usage();
  write_all(plugin.get(), "!", SANDHOST_GUEST_PAUSE);
  if (read_some(plugin).empty())
    throw std::runtime_error(SANDHOST_GUEST_PAUSE ": its socket closed");
  // The plugin may have mounted this copy's own disk over the workspace.
  sandbox.workspace = PathResolver(sandbox.workspace.path());
  if (python) {
    python->driver.send("reseed", {});
    sandbox.interpreters.put_from_template(std::move(python));
  }
  return plugin;
}

}  // namespace sandhost::guest
