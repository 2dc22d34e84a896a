#include "container/supervisor.hpp"

#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <string>

#include "posix/error.hpp"
#include "posix/files.hpp"
#include "posix/linux/removal.hpp"
#include "processes/environment.hpp"
#include "processes/process_manager.hpp"

namespace sandhost::guest {
namespace {

// Returns true in the child, which leads a new session, and false in the parent once the child has
// ended. The parent reaps other children meanwhile, since it may be handed orphans.
bool fork_and_wait() {
  const pid_t child = check(::_Fork(), "fork");
  if (child == 0) {
    ::setsid();
    return true;
  }
  for (pid_t ended = 0; ended != child && (ended >= 0 || errno == EINTR);) ended = ::wait(nullptr);
  return false;
}

// Moves $TMPDIR, and perhaps the working folder, into the new folder `scratch`.
void move_into(const std::string& scratch, bool with_workspace) {
  const std::string temporary = scratch + "/tmp";
  make_folders(temporary);
  ::setenv("TMPDIR", temporary.c_str(), 1);
  if (!with_workspace) return;
  const std::string workspace = scratch + "/workspace";
  make_folders(workspace);
  check(::chdir(workspace.c_str()), workspace);
}

}  // namespace

void fork_under_supervisor(const GuestOptions& options) {
  // A shell that has run this program with `exec` has left it its own children. The supervisor is a
  // new process, so that every process below it is the code's.
  if (!fork_and_wait()) ::_exit(0);
  ProcessManager processes(GuestOptions{.on_gvisor = options.on_gvisor});
  std::string path = temporary_folder() + "/sandhost-XXXXXX";
  Fd scratch;
  if (!options.scratch.empty()) {
    if (!::mkdtemp(path.data())) fail("cannot make a folder in " + temporary_folder());
    scratch = open_folder(path);
  }
  if (fork_and_wait()) {
    if (scratch) move_into(path, options.scratch == "all");
    return;
  }
  processes.kill_all();
  if (scratch) {
    // The fd is used and not the path, at which the code could have put something else.
    ::fchmod(scratch.get(), S_IRWXU);
    empty_folder(scratch);
    ::rmdir(path.c_str());
  }
  ::_exit(0);
}

}  // namespace sandhost::guest
