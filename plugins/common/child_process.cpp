#include "common/child_process.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>

#include "posix/error.hpp"
#include "posix/portability.hpp"
#include "posix/process.hpp"

namespace sandhost::bundled {
namespace {

constexpr int kExitTimeoutMs = 30000;

class PosixSpawnSettings {
 public:
  PosixSpawnSettings() {
    ::posix_spawn_file_actions_init(&actions);
    ::posix_spawnattr_init(&attributes);
    sigset_t signals;
    sigfillset(&signals);
    ::posix_spawnattr_setsigdefault(&attributes, &signals);
    sigemptyset(&signals);
    ::posix_spawnattr_setsigmask(&attributes, &signals);
    // The child gets its own session, so that Ctrl-C reaches only the host.
    ::posix_spawnattr_setflags(&attributes,
                               POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSID);
  }
  PosixSpawnSettings(const PosixSpawnSettings&) = delete;
  PosixSpawnSettings& operator=(const PosixSpawnSettings&) = delete;
  ~PosixSpawnSettings() {
    ::posix_spawn_file_actions_destroy(&actions);
    ::posix_spawnattr_destroy(&attributes);
  }

  posix_spawn_file_actions_t actions{};
  posix_spawnattr_t attributes{};
};

}  // namespace

ChildProcess::ChildProcess(const Strings& arguments, const std::vector<int>& fds,
                           char** environment) {
  PosixSpawnSettings settings;
  // Each fd is first copied above the targets, so that placing one cannot overwrite another.
  std::vector<Fd> copies;
  for (int target = 0; const int fd : fds) {
    if (fd < 0) {
      ::posix_spawn_file_actions_addopen(&settings.actions, target++, "/dev/null", O_RDWR, 0);
    } else {
      copies.emplace_back(check(::fcntl(fd, F_DUPFD_CLOEXEC, static_cast<int>(fds.size())), "dup"));
      ::posix_spawn_file_actions_adddup2(&settings.actions, copies.back().get(), target++);
    }
  }
  // The embedder and libraries such as libcurl hold fds that are not close-on-exec.
  close_fds_on_spawn(settings.actions, static_cast<int>(fds.size()));
  errno = ::posix_spawnp(&pid_, arguments.at(0).c_str(), &settings.actions, &settings.attributes,
                         c_str_array(arguments).data(), environment);
  if (errno != 0) fail("cannot start " + arguments[0]);
  ended_ = watch_child(pid_);
}

int ChildProcess::exit_code() const {
  return wait_for_child(ended_, false);
}

void ChildProcess::kill() const {
  kill_child(ended_);
}

// The group's id cannot have been given to another while its leader lives.
void ChildProcess::kill_group() const {
  pollfd ended{ended_.get(), POLLIN, 0};
  if (::poll(&ended, 1, 0) == 0) ::kill(-pid_, SIGKILL);
}

ChildProcess::~ChildProcess() {
  pollfd ended{ended_.get(), POLLIN, 0};
  int ready = 0;
  while ((ready = ::poll(&ended, 1, kExitTimeoutMs)) < 0 && errno == EINTR) {
  }
  if (ready <= 0) kill();
  wait_for_child(ended_, true);
}

}  // namespace sandhost::bundled
