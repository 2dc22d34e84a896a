// The process behind one local backend. It does what the plugin must not do in the embedder's
// process, and outlives the host just long enough to clear up after it.
//
// It starts a server, which takes the plugin's orders. With namespaces the server is the first
// process of a pid namespace that holds every sandbox, so they all end when it does.
#include <fcntl.h>
#include <grp.h>
#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <array>
#include <cerrno>
#include <climits>
#include <csignal>
#include <cstring>

#include "common/confinement/confine/restrict.hpp"
#include "common/confinement/confine/spawn.hpp"
#include "common/confinement/helper/fallback.hpp"
#include "common/confinement/helper/root.hpp"

namespace sandhost::bundled::local {
namespace {

constexpr int kHostProcessFd = 4;
constexpr rlim_t kUsualOpenFiles = 1024;

pid_t fork_into(int namespaces) {
  const long pid = ::syscall(SYS_clone, namespaces | SIGCHLD, 0, 0, 0, 0);
  if (pid >= 0) return static_cast<pid_t>(pid);
  const std::string why = std::string("cannot make a user namespace: ") + std::strerror(errno);
  if (namespaces == 0 || errno == EAGAIN || errno == ENOMEM) fail("fork");
  throw NamespacesDenied(why);
}

// What code inherits should not depend on who started the host.
void reset_inheritance() {
  ::setsid();
  ::umask(022);
  check(::chdir("/"), "/");
  check(::close_range(kHostProcessFd + 1, UINT_MAX, 0), "close_range (sandhost needs Linux 5.13)");
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = std::min(files.rlim_max, kUsualOpenFiles);
  ::setrlimit(RLIMIT_NOFILE, &files);
}

// Root keeps its powers over the host's files while it builds the sandboxes' root.
void map_every_user(pid_t server) {
  for (const std::string map : {"/uid_map", "/gid_map"}) {
    std::string same;
    for (const std::string& line : split(read_file("/proc/self" + map), '\n')) {
      const Strings fields = split(line, ' ');
      same += fields.at(0) + " " + fields.at(0) + " " + fields.at(2) + "\n";
    }
    if (!write_setting(AT_FDCWD, "/proc/" + std::to_string(server) + map, same)) {
      throw NamespacesDenied(std::string("cannot map users: ") + std::strerror(errno));
    }
  }
}

void become(unsigned user, gid_t group) {
  if (user == 0) return;
  const std::string subject = "cannot give up root for user " + std::to_string(user);
  check(::setgroups(group ? 1 : 0, &group), subject);
  check(::setresgid(user, user, user), subject);
  check(::setresuid(user, user, user), subject);
}

// Some machines let root make namespaces, but not the user that it turns into.
pid_t start_nested_trial() {
  const unsigned uid = ::geteuid();
  const unsigned gid = ::getegid();
  const pid_t trial = fork_into(CLONE_NEWUSER);
  if (trial == 0) {
    try {
      map_own_user(uid, gid);
      ::_exit(::unshare(CLONE_NEWUTS) == 0 ? 0 : 1);
    } catch (const std::exception&) {
      ::_exit(1);
    }
  }
  return trial;
}

void serve_with_namespaces(Mode mode, const Plan& plan, const Fd& helper, unsigned uid,
                           unsigned gid) {
  try {
    if (mode.user == 0) map_own_user(uid, gid);
  } catch (const std::exception& error) {
    throw NamespacesDenied(error.what());
  }
  enter_root(plan);
  become(mode.user, plan.group);
  ::prctl(PR_SET_DUMPABLE, 1);  // Or a child could not write its own uid_map.
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  pollfd gone{helper.get(), POLLIN, 0};
  if (::poll(&gone, 1, 0) != 0) return;
  const pid_t trial = start_nested_trial();
  seccomp::install_allowlist_filter();
  int status = 0;
  ::waitpid(trial, &status, 0);
  if (status != 0) throw NamespacesDenied("a user namespace gives no capabilities here");
  serve_orders(nullptr);
}

void serve(Mode mode, const Fd& helper, unsigned uid, unsigned gid) {
  // Sandboxes inherit this, so a machine that is short of memory ends them and not the host.
  write_setting(AT_FDCWD, "/proc/self/oom_score_adj", "1000");
  const auto message = receive_message(helper.get());
  if (!message) return;
  const Plan plan = Plan::decode(message->bytes);
  if (mode.use_namespaces) return serve_with_namespaces(mode, plan, helper, uid, gid);
  const Fd guest(check(::open(plan.guest.c_str(), O_PATH | O_CLOEXEC), plan.guest));
  become(mode.user, plan.group);
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  serve_without_namespaces(plan, guest);
}

int answering_failures(const auto& work) {
  try {
    work();
    return 0;
  } catch (const NamespacesDenied& error) {
    send_answer(kOrdersFd, Answer::namespaces_denied, error.what());
  } catch (const std::exception& error) {
    send_answer(kOrdersFd, Answer::failed, error.what());
  }
  return 1;
}

void supervise(Mode mode, Strings& cgroups) {
  reset_inheritance();
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  const unsigned uid = ::geteuid();
  const unsigned gid = ::getegid();
  FdPair link = make_sockets(SOCK_SEQPACKET);
  const pid_t server =
      fork_into(mode.use_namespaces ? CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID : 0);
  if (server == 0) {
    link.near.reset();
    ::close(kHostProcessFd);
    ::_exit(answering_failures([&] { serve(mode, link.far, uid, gid); }));
  }
  link.far.reset();
  if (mode.use_namespaces && mode.user != 0) map_every_user(server);
  const auto plan = receive_message(kOrdersFd);
  if (!plan) return;
  cgroups = Plan::decode(plan->bytes).cgroups;
  send_message(link.near.get(), plan->bytes, {});

  // A service manager signals every process at once. The host's exit follows, and ends this.
  for (const int number : {SIGTERM, SIGINT, SIGHUP}) std::ignore = ::signal(number, SIG_IGN);
  const Fd server_process = open_process(server);
  // The socket alone would not do: a fork of the host may hold it open.
  std::array<pollfd, 3> ends{
      {{kHostProcessFd, POLLIN, 0}, {kOrdersFd, POLLRDHUP, 0}, {server_process.get(), POLLIN, 0}}};
  TEMP_FAILURE_RETRY(::poll(ends.data(), ends.size(), -1));
  ::kill(server, SIGKILL);
}

}  // namespace
}  // namespace sandhost::bundled::local

int main(int argc, char** argv) {
  namespace local = sandhost::bundled::local;
  if (argc != 4) return 2;
  sandhost::bundled::Strings cgroups;
  const int status = local::answering_failures([&] {
    // A host starts a new helper when its venv is replaced, and sandhost may be in that venv.
    if (std::string_view(argv[3]) != SANDHOST_VERSION) {
      throw std::runtime_error("another version of sandhost has been installed; restart this host");
    }
    const bool use_namespaces = std::string_view(argv[1]) == "namespaces";
    local::supervise({use_namespaces, static_cast<unsigned>(std::stoul(argv[2]))}, cgroups);
  });
  while (::wait(nullptr) > 0) {
  }
  for (const std::string& cgroup : cgroups) sandhost::bundled::remove_cgroup(cgroup);
  return status;
}
