// Tests that sandboxed code cannot reach the host's files, sockets, processes or privileges. The
// tests create the files and listeners that the code tries to reach.
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <sandhost/fd.hpp>

#include "support/fixture.hpp"

namespace sandhost::testing {
namespace {

namespace fs = std::filesystem;

class Isolation : public HostTest {
 protected:
  // Expects each Python statement to raise OSError in a sandbox. The statements can use the
  // variable `target`, which is set to the value of that Python expression.
  void expect_denied(const std::string& target, const std::vector<std::string>& statements) {
    std::string code = R"(
import ctypes, fcntl, os, resource, socket, sys
def call(name, *arguments):
  if getattr(ctypes.CDLL(None), name)(*arguments) < 0: raise OSError
def attempt(statement):
  try: exec(statement); print("allowed:", statement)
  except OSError: pass
target = )" + target;
    for (const std::string& statement : statements)
      code.append("\nattempt(\"").append(statement).append("\")");
    expect_output("all tried\n", run(code + "\nprint('all tried')"));
  }
};

TEST_F(Isolation, TheCallersFilesCannotBeReadOrChanged) {
  const std::string path = scratch().write("secret", "text");
  fs::permissions(path, static_cast<fs::perms>(0666));
  const auto modified = fs::last_write_time(path);
  expect_denied(
      "'" + path + "'",
      {"open(target)", "open(target, 'a')", "os.listdir(os.path.dirname(target))",
       "os.remove(target)", "os.truncate(target, 0)", "os.open(target, os.O_RDONLY | os.O_TRUNC)",
       "os.open(target, 3)", "os.chmod(target, 0)", "os.utime(target)",
       "os.setxattr(target, 'user.a', b'1')", "os.link(target, 'l')",
       "os.symlink(target, 's'); os.chmod('s', 0)", "open(target + '.new', 'w')"});
  EXPECT_EQ(read_text(path), "text");
  EXPECT_EQ(fs::status(path).permissions(), static_cast<fs::perms>(0666));
  EXPECT_TRUE(fs::last_write_time(path) == modified);
}

TEST_F(Isolation, TheSystemIsReadOnlyAndHoldsNoSecrets) {
  expect_denied("sys.prefix",
                {"open(target + '/lib/x', 'w')", "open('/x', 'w')", "open('/etc/x', 'w')",
                 "open('/etc/shadow')", "open('/etc/machine-id')", "open('/dev/kmsg')",
                 "open(os.__file__, 'a')"});
}

TEST_F(Isolation, TheCallersEnvironmentAndFdsStayOutside) {
  ::setenv("CALLERS_SECRET", "hunter2", 1);
  const plugin::Fd inheritable(::dup(STDERR_FILENO));
  expect_output("False []\n", run(R"(
import glob, os, stat
seen = repr(os.environ)
for path in glob.glob("/proc/*/environ"):
    try: seen += open(path).read()
    except OSError: pass
def is_foreign(fd):
    try: return not stat.S_ISSOCK(os.fstat(fd).st_mode) or fd != 255  # The driver holds fd 255.
    except OSError: return False
print("hunter2" in seen, list(filter(is_foreign, range(3, 1024)))))"));
  ::unsetenv("CALLERS_SECRET");
}

TEST_F(Isolation, TheHostsListenersCannotBeReached) {
  const plugin::Fd tcp(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t length = sizeof address;
  ASSERT_EQ(::bind(tcp.get(), reinterpret_cast<sockaddr*>(&address), length), 0);
  ::listen(tcp.get(), 8);
  ::getsockname(tcp.get(), reinterpret_cast<sockaddr*>(&address), &length);
  expect_denied(
      std::to_string(ntohs(address.sin_port)),
      {"socket.create_connection(('127.0.0.1', target), 5)", "socket.socket(socket.AF_VSOCK)"});

  const std::string path = scratch().path() / "socket";
  const plugin::Fd datagrams(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  sockaddr_un name{.sun_family = AF_UNIX};
  path.copy(name.sun_path, sizeof name.sun_path - 1);
  ASSERT_EQ(::bind(datagrams.get(), reinterpret_cast<sockaddr*>(&name), sizeof name), 0);
  fs::permissions(path, fs::perms::all);
  expect_denied("'" + path + "'",
                {"socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'x', target)"});
}

TEST_F(Isolation, OtherProcessesCannotBeSeenOrSignalled) {
  expect_denied(
      std::to_string(::getpid()),
      {"os.kill(target, 0)", "os.pidfd_open(target)", "open(f'/proc/{target}/cmdline')",
       "resource.prlimit(target, resource.RLIMIT_CORE)",
       "os.setpriority(os.PRIO_PROCESS, target, 0)", "fcntl.fcntl(1, fcntl.F_SETOWN, target)",
       "open(f'/proc/{os.getppid()}/mem', 'rb')",
       "resource.prlimit(os.getppid(), resource.RLIMIT_NOFILE, (0, 0))"});
  if (has("hidden_guest")) expect_denied("os.getppid()", {"os.listdir(f'/proc/{target}/fd')"});
}

TEST_F(Isolation, NorCanASiblingOrATemplate) {
  SKIP_WITHOUT("sessions");
  const Session sibling = host().open_session();
  // Starting many threads uses up the sibling's low pids. The pid of its `sleep` then cannot also
  // be a valid pid in the sandbox that tries to kill it.
  expect_output(
      "",
      sibling.run(
          "import threading\nfor _ in range(100): t = threading.Thread(); t.start(); t.join()"));
  const Result started = sibling.run(
      "import subprocess; open('mine', 'w'); p = subprocess.Popen(['sleep', '600']); print(p.pid, "
      "end='')");
  expect_denied(started.out, {"os.kill(target, 9)", "open('" + sibling.workspace() + "/mine')"});
  expect_output("None\n", sibling.run("print(p.poll())"));
  if (has("own_pids")) {
    expect_output("1\n", run("import glob; print(sum(open(p).read() != 'sandhost-guest\\n' for p "
                             "in glob.glob('/proc/[0-9]*/comm')))"));
  }
}

TEST_F(Isolation, CodeHasNoPrivilegeAndCanGainNone) {
  expect_output("True 1\n", run("import ctypes, os; print(0 not in (*os.getresuid(), "
                                "*os.getresgid()), ctypes.CDLL(None).prctl(39, 0, 0, 0, 0))"));
  expect_denied("0", {"os.setuid(0)", "os.chroot('.')", "call('unshare', 0x10000000)",
                      "call('mount', b'x', b'.', b'tmpfs', 0, None)", "call('ptrace', 0, 0, 0, 0)",
                      "call('syscall', 425, 1, ctypes.create_string_buffer(120))",
                      "os.mknod('null', 0o20666, os.makedev(1, 3))", "socket.sethostname('x')"});
  if (has("own_pids")) {
    expect_output("[]\n", run("print([l for l in open('/proc/self/status') if l.startswith('Cap') "
                              "and int(l.split()[1], 16)])"));
  }
  Operation sleeping = host().start(Request{.code = "echo up; exec sleep 601", .language = "bash"},
                                    {.output = true});
  read_until(sleeping, "up");
  for (const pid_t pid : processes_running("sandhost-guest --")) {
    EXPECT_EQ(read_text("/proc/" + std::to_string(pid) + "/status").find("Uid:\t0\t"),
              std::string::npos)
        << "outside the sandbox, its guest is root";
  }
}

TEST_F(Isolation, PathsCannotLeaveTheWorkingFolder) {
  for (const char* path : {"../x", "/tmp/x", "a/../../x"}) {
    expect_failure(Status::rejected, "OutsideWorkspace", path, run(Request{.files = {{path, ""}}}));
  }
  const Result result = expect_output("", run("import os; os.symlink(os.__file__, 'file'); "
                                              "os.symlink('/usr', 'folder'); os.mkfifo('fifo')"));
  EXPECT_TRUE(result.files.empty());
  EXPECT_EQ(result.warnings.size(), 3U);
  if (!has("sessions")) return;

  const Session session = host().open_session();
  expect_output("", session.run("import os, tempfile; os.symlink(tempfile.gettempdir(), 'out'); "
                                "os.symlink('..', 'up'); os.symlink(os.__file__, 'os')"));
  for (const char* path : {"out/x", "up/x", "os", "../x"}) {
    expect_failure(Status::error, "OutsideWorkspace", "", session.run(ReadFile{.path = path}));
    expect_failure(Status::error, "OutsideWorkspace", "", session.run(WriteFile{.path = path}));
  }
  expect_failure(Status::error, "OutsideWorkspace", "", session.run(ListFiles{.path = "up"}));
  expect_failure(Status::rejected, "OutsideWorkspace", "",
                 session.run(Request{.files = {{"out/x", ""}}}));
}

TEST_F(Isolation, LogsHoldNoCodeOrSecrets) {
  configure("{log_level: debug, env: {KEY: hunter2}}");
  run(Request{.code = "print('hunter2'); raise Exception('hunter2')",
              .id = "a\nforged",
              .input = "hunter2",
              .env = {{"A", "hunter2"}}});
  expect_contains(log(), "forged");
  EXPECT_EQ(count_in_log("hunter2") + count_in_log("\nforged"), 0U);
}

}  // namespace
}  // namespace sandhost::testing
