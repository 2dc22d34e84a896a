// Tests that each limit is enforced, that exceeding it gives the right status, and that the next
// run still works.
#include <thread>

#include "support/fixture.hpp"

namespace sandhost::testing {
namespace {

class Limit : public HostTest {
 protected:
  void TearDown() override {
    expect_output("1\n", run("print(1)"));
    HostTest::TearDown();
  }
};

TEST_F(Limit, ATimeoutKeepsTheOutput) {
  const Result result = expect_failure(
      Status::timeout, "Timeout", "1s",
      run(Request{.code = "import time; print('early'); print(end='half'); time.sleep(99)",
                  .timeout = 1s}));
  EXPECT_EQ(result.out, "early\nhalf");
  EXPECT_FALSE(result.exit_code);
}

TEST_F(Limit, CodeCannotResistATimeout) {
  expect_status(Status::timeout,
                run(Request{.code = "import signal; signal.pthread_sigmask(signal.SIG_BLOCK, "
                                    "signal.valid_signals())\nwhile True: pass",
                            .timeout = 300ms}));
  expect_status(Status::timeout, run(Request{.code = "trap '' TERM INT; kill -STOP $$",
                                             .language = "bash",
                                             .timeout = 300ms}));
  if (is_installed("node")) {
    expect_status(Status::timeout,
                  run(Request{.code = "for (;;);", .language = "javascript", .timeout = 300ms}));
  }
  expect_status(Status::timeout, run(Request{.code = "yes", .language = "bash", .timeout = 300ms}));
}

TEST_F(Limit, NoChildOutlivesItsRun) {
  const Result result = expect_status(
      Status::timeout,
      run(Request{.code = "import subprocess; subprocess.run('sleep 603; touch late', shell=True)",
                  .timeout = 1s}));
  EXPECT_TRUE(result.files.empty());
  expect_output(
      "done\n",
      run(Request{.code = "(setsid sleep 603 || sleep 603) 2>/dev/null & (sleep 603 &); echo done",
                  .language = "bash"}));
  expect_output("", run("import os; os.system('sleep 603 &')"));
  EXPECT_TRUE(processes_with("sleep 603").empty());
}

TEST_F(Limit, AChildThatHasYetToExecDoesNotDoubleItsParentsMemory) {
  SKIP_UNLESS_ENFORCED("memory");
  // The child waits to open the FIFO, and glibc's posix_spawn shares the memory until exec.
  expect_output("0\n", run(Request{.code = R"(import os, subprocess
os.mkfifo('gate')
opener = subprocess.Popen(['sh', '-c', 'until [ -e full ]; do sleep 0.05; done; sleep 1; : >gate'])
held = b'x' * (150 << 20)
open('full', 'w').close()
child = os.posix_spawn('/bin/true', ['true'], {}, file_actions=[(os.POSIX_SPAWN_OPEN, 9, 'gate', os.O_RDONLY, 0)])
print(os.waitpid(child, 0)[1]))",
                                   .limits = {.memory = 256 << 20}}));
}

TEST_F(Limit, ACancelStopsTheCode) {
  Operation operation =
      host().start(Request{.code = "echo up; sleep 604", .language = "bash"}, {.output = true});
  read_until(operation, "up");
  operation.cancel();
  EXPECT_EQ(expect_status(Status::cancelled, operation.wait()).out, "up\n");
  EXPECT_TRUE(processes_with("sleep 604").empty());
  for (int delay = 0; delay < 20; ++delay) {
    Operation racing = host().start(Request{.code = "import time; time.sleep(99)"});
    std::this_thread::sleep_for(delay * 200us);
    racing.cancel();
    expect_status(Status::cancelled, racing.wait());
  }
}

TEST_F(Limit, Memory) {
  SKIP_UNLESS_ENFORCED("memory");
  const Limits limits{.memory = 128 << 20};
  expect_failure(Status::out_of_memory, "OutOfMemory", "128MiB",
                 run(Request{.code = "b'x' * (1 << 30)", .limits = limits}));
  if (is_installed("node")) {
    expect_status(
        Status::out_of_memory,
        run(Request{
            .code = "const a = []; while (a.length < 1000) a.push(Buffer.alloc(1 << 20, 1))",
            .language = "javascript",
            .limits = limits}));
  }
  expect_status(Status::out_of_memory, run("bytearray(1 << 50)"));
  expect_output("50000000\n",
                run(Request{.code = "print(len(b'x' * 50_000_000))", .limits = limits}));
}

// Each method allocates at most 384 MiB and then waits to be killed. A backend may instead make the
// allocation fail.
TEST_F(Limit, MemoryThatNoProcessMaps) {
  SKIP_UNLESS_ENFORCED("memory");
  const std::string prelude = R"(
import ctypes, mmap, os, resource, socket, time
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
libc, kept, total, block = ctypes.CDLL(None), [], 0, bytes(1 << 20)
def fill(fd):
    os.set_blocking(fd, False)
    count = 0
    try:
        while True: count += os.write(fd, block)
    except BlockingIOError: return count
def tcp_pair():
    # Cgroup v1 does not charge TCP buffers, and without this file the guest cannot count them.
    assert os.path.exists('/proc/net/sockstat')
    with socket.create_server(('127.0.0.1', 0)) as server:
        return socket.create_connection(server.getsockname()), server.accept()[0]
def fill_pair(pair):
    kept.append(pair)
    for end in pair: end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 22)
    return sum(fill(end.fileno()) for end in pair)
def dropped_mapping():
    kept.append(mmap.mmap(-1, 1 << 20))
    kept[-1].write(block)
    kept[-1].madvise(mmap.MADV_DONTNEED)
    return 1 << 20
def system_v_segment():
    libc.shmat.restype = ctypes.c_void_p
    segment = libc.shmget(0, 1 << 20, 0o600)
    assert segment >= 0
    address = ctypes.c_void_p(libc.shmat(segment, None, 0))
    ctypes.memset(address, 1, 1 << 20)
    libc.shmdt(address)
    return 1 << 20
for step in range(1500):
    if total >= 384 << 20: break
    total += )";
  for (const char* way : {"os.write(os.memfd_create('held'), block)",
                          "os.write(os.open(f'/dev/shm/{step}', os.O_CREAT | os.O_WRONLY), block)",
                          "fill_pair(socket.socketpair())", "fill_pair(tcp_pair())",
                          "dropped_mapping()", "system_v_segment()"}) {
    const Result result =
        run(Request{.code = prelude + way + "\nassert total >= 384 << 20\ntime.sleep(10)",
                    .timeout = 3min,
                    .limits = {.memory = 64 << 20}});
    EXPECT_THAT(result.error.value_or(Failure()).name,
                ::testing::AnyOf("OutOfMemory", "DiskFull", "OSError", "PermissionError",
                                 "AssertionError", "FileNotFoundError"))
        << way << to_json(result);
  }
}

TEST_F(Limit, MemoryThatIsSharedOrUntouchedIsNotOvercounted) {
  SKIP_UNLESS_ENFORCED("memory");
  expect_output("done\n", run(Request{.code = R"(
import mmap, os, socket, tempfile, time
file = tempfile.TemporaryFile()
file.truncate(32 << 20)
mappings = [mmap.mmap(file.fileno(), 0), mmap.mmap(-1, 32 << 20)]
pairs = [socket.socketpair() for _ in range(8)]
untouched = mmap.mmap(-1, 1 << 28, mmap.MAP_PRIVATE)
child = os.fork()
for mapping in mappings:
    for _ in range(32): mapping.write(bytes(1 << 20))
time.sleep(0.2)
if child: os.wait(); print('done'))",
                                      .limits = {.memory = 128 << 20}}));
}

TEST_F(Limit, MemoryKillsOfAChildAreReported) {
  SKIP_UNLESS_ENFORCED("memory");
  const Limits limits{.memory = 128 << 20};
  const std::string hog = "python3 -c 'bytes([1]) * (1 << 30)'";
  const auto expect_warning = [](const Result& result) {
    EXPECT_THAT(expect_status(Status::ok, result).warnings,
                ::testing::ElementsAre(::testing::HasSubstr("memory limit")));
  };
  const Result script = run(Request{.code = hog + "; true", .language = "bash", .limits = limits});
  // Some engines end the whole sandbox when one of its processes is killed.
  if (script.status == Status::out_of_memory) return;
  expect_warning(script);
  if (!has("sessions")) return;

  const Session session = host().open_session({.language = "bash", .limits = limits});
  expect_warning(session.run(hog + "; true"));
  expect_warning(session.run(Command{.arguments = {"sh", "-c", hog + "; true"}}));
  session.run("(until [ -e go ]; do sleep 0.05; done; " + hog + "; touch over) &");
  session.write_file("go", "");
  ASSERT_TRUE(eventually([&] { return session.run(ReadFile{.path = "over"}).ok(); }));
  expect_warning(session.run("true"));
  EXPECT_THAT(session.run("false").warnings, ::testing::IsEmpty());
}

TEST_F(Limit, Processes) {
  SKIP_UNLESS_ENFORCED("processes");
  const Result counted = expect_status(Status::ok, run(Request{.code = R"(
import os, time
count = 1
try:
    while count < 500:
        if os.fork() == 0: time.sleep(60)
        count += 1
except BlockingIOError: print(count))",
                                                               .limits = {.processes = 100}}));
  // The margin is wide because RLIMIT_NPROC also counts the user's other processes, which vary.
  EXPECT_NEAR(std::stoi("0" + counted.out), 100, 50);
  expect_status(
      Status::timeout,
      run(Request{.code = "import os\nwhile True:\n  try: os.fork()\n  except OSError: pass",
                  .timeout = 1s,
                  .limits = {.processes = 32}}));
}

TEST_F(Limit, ProcessesAreCountedForEachSandbox) {
  SKIP_UNLESS_ENFORCED("processes");
  SKIP_WITHOUT("sessions");
  if (has("native_policy")) GTEST_SKIP() << "its engine may run all sandboxes as one user";
  const std::string fork_to_the_limit = R"(
import os, time
children = []
try:
    while len(children) < 100: children.append(os.fork() or time.sleep(60) or os._exit(0))
except BlockingIOError: print(len(children)))";
  const Session first = host().open_session({.limits = {.processes = 20}});
  const Session second = host().open_session({.limits = {.processes = 20}});
  expect_output("", second.run("pass"));
  // The interpreter counts too, and on some backends so do the guest and the engine's init.
  const std::string most = expect_status(Status::ok, first.run(fork_to_the_limit)).out;
  EXPECT_THAT(most, ::testing::AnyOf("17\n", "18\n", "19\n"));
  if (!has("own_root")) {
    EXPECT_EQ(most, "19\n");
  }
  expect_output(most, second.run(fork_to_the_limit));
  expect_output("", first.run("for child in children: os.kill(child, 9); os.waitpid(child, 0)"));
  expect_output("0\n", second.run(fork_to_the_limit));
  expect_output(most, first.run(fork_to_the_limit));
}

TEST_F(Limit, DiskCountsDeletedFiles) {
  SKIP_UNLESS_ENFORCED("disk");
  const std::string prelude = R"(
import ctypes, os, socket, tempfile, time
libc, kept, pair = ctypes.CDLL(None), [], socket.socketpair()
for _ in range(48):
    file = tempfile.TemporaryFile(buffering=0)
    file.write(bytes(1 << 22))
    time.sleep(0.01)
    )";
  for (const char* way :
       {"kept.append(file)", "libc.mmap(None, 4096, 1, 1, file.fileno(), ctypes.c_long(0))",
        "socket.send_fds(pair[0], [b'x'], [file.fileno()])",
        "libc.prctl(4, 0, 0, 0, 0); kept.append(file)"}) {
    const Result result = expect_status(
        Status::error,
        run(Request{.code = prelude + way + "\ntime.sleep(10)", .limits = {.disk = 16 << 20}}));
    EXPECT_THAT(result.error.value_or(Failure()).name, ::testing::AnyOf("OSError", "DiskFull"))
        << way;
  }
  expect_output("", run(Request{.code = prelude + "file.close()", .limits = {.disk = 16 << 20}}));
}

TEST_F(Limit, Disk) {
  SKIP_UNLESS_ENFORCED("disk");
  for (const std::string folder : {"'.'", "tempfile.gettempdir()", "'shut'"}) {
    const Result result = run(Request{
        .code =
            "import os, tempfile; os.mkdir('shut', 0o300)\nfor n in range(200):\n  with open(f\"{" +
            folder + "}/{n}\", 'wb') as f: f.write(bytes(1 << 20))",
        .limits = {.disk = 8 << 20}});
    expect_status(Status::error, result);
    EXPECT_THAT(result.error.value_or(Failure()).name, ::testing::AnyOf("OSError", "DiskFull"));
  }
  expect_failure(
      Status::rejected, "DiskFull", "big",
      run(Request{.limits = {.disk = 256 << 10}, .files = {{"big", std::string(512 << 10, 'x')}}}));
}

TEST_F(Limit, Cpus) {
  SKIP_UNLESS_ENFORCED("cpus");
  // The test checks only an upper bound on CPU time, so a slow or busy machine cannot fail it.
  const Result result = expect_status(Status::ok, run(Request{.code = R"(
import os, time
start = time.monotonic()
for _ in range(3):
    if os.fork() == 0:
        try: os.sched_setaffinity(0, range(os.cpu_count()))
        except OSError: pass
        ran, last = 0, time.monotonic()  # Some kernels report CPU time inaccurately.
        while (now := time.monotonic()) < start + 1:
            ran, last = ran + (now - last if now < last + 0.00005 else 0), now
        os._exit(int(ran * 100))
print(sum(os.wait()[1] >> 8 for _ in range(3)) / 100))",
                                                              .limits = {.cpus = 1}}));
  EXPECT_LT(std::stod("0" + result.out), 1.35);
}

TEST_F(Limit, TheOutputCapKeepsHeadAndTailAndSparesTheProgram) {
  const Result result = expect_status(
      Status::ok, run(Request{.code = "for n in range(10**6): print(n)\nopen('done', 'w').close()",
                              .timeout = 3min}));
  EXPECT_TRUE(result.out.starts_with("0\n1\n") && result.out.ends_with("999998\n999999\n"));
  const std::string note = "\n[... " + std::to_string(result.out_dropped) + " bytes dropped ...]\n";
  expect_contains(result.out, note);
  EXPECT_LE(result.out.size(), 1U << 20);
  EXPECT_EQ(result.out.size() - note.size() + result.out_dropped, 6888890U);
  EXPECT_EQ(result.files.size(), 1U);
  const Result text = run(Request{.code = "print('€' * 9999)", .limits = {.output = 1000}});
  EXPECT_EQ(to_json(text).find("\xEF\xBF\xBD"), std::string::npos) << "a character was cut";
}

TEST_F(Limit, OutputThatIsOnlyStreamedIsWholeAndLive) {
  SKIP_WITHOUT("sessions");
  // The last line follows megabytes of output, and arrives only if the driver still flushes lines.
  Operation operation =
      host().start(Request{.code = "import time\nfor n in range(4000): print('x' * 999)\n"
                                   "print('end'); time.sleep(999)",
                           .timeout = 3min},
                   {.output = true, .output_only = true});
  EXPECT_EQ(read_until(operation, "end\n").size(), 4000004U);
  operation.cancel();
  expect_status(Status::cancelled, operation.wait());
}

TEST_F(Limit, AStalledReaderDoesNotDelayATimeout) {
  SKIP_WITHOUT("sessions");
  const Session session = host().open_session();
  expect_output("", session.run("n = 1"));
  Operation unread = session.start(
      Request{.code = "open('made', 'w').close()\nwhile True: print('x' * 9999)", .timeout = 2s},
      {.output = true, .output_only = true});
  EXPECT_EQ(expect_status(Status::timeout, unread.wait()).files.size(), 1U);
  expect_output("1\n", session.run("print(n)"));
}

TEST_F(Limit, ARequestMayOnlyLowerThem) {
  SKIP_UNLESS_ENFORCED("memory");
  configure("{limits: {memory: 256MiB}, max_timeout: 5m}");
  expect_failure(Status::rejected, "BadRequest", "limits.memory",
                 run(Request{.limits = {.memory = 512 << 20}}));
  expect_failure(Status::rejected, "BadRequest", "max_timeout", run(Request{.timeout = 6min}));
}

TEST_F(Limit, ReturnedFilesAreBounded) {
  const Result result =
      expect_output("", run("open('huge', 'w').truncate(300 << 20); open('small', 'w')"));
  ASSERT_EQ(result.files.size(), 1U);
  ASSERT_EQ(result.warnings.size(), 1U);
  expect_contains(result.warnings[0], "'huge' was not returned");
}

}  // namespace
}  // namespace sandhost::testing
