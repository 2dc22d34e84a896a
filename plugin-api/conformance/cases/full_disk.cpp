// Tests that running out of room for files costs a session neither its state nor its files.
//
// The code writes more than both limits, so the cases hold wherever a backend keeps its files.
// Where files in memory are only measured, a writer at full speed passes the small memory limit
// while a busy machine keeps the guest waiting. The writers that could do so pause after each MiB.
#include <string>

#include "support/fixture.hpp"

namespace sandhost::testing {
namespace {

using ::testing::AnyOf;
using ::testing::ContainsRegex;

constexpr uint64_t kMemoryWhenFull = 96 << 20;
constexpr uint64_t kDiskWhenFull = 104 << 20;
constexpr size_t kTooManyBytes = 128 << 20;
constexpr const char* kNamesALimit = "`limits.(disk|memory)`";

class FullDisk : public SessionTest {
 protected:
  void SetUp() override {
    SessionTest::SetUp();
    if (IsSkipped()) return;
    SKIP_UNLESS_ENFORCED("disk");
  }

  // Opens a session that has a variable, a file and a process to lose.
  Session open(Limits limits = {.memory = kMemoryWhenFull, .disk = kDiskWhenFull}) {
    Session session = host().open_session({.limits = where_enforced(limits)});
    expect_output("", session.run(R"(
import glob, os, shutil, subprocess, tempfile, time
bystander, block = subprocess.Popen(['sleep', '606']), b'x' * (1 << 20)
with open('kept', 'w') as file: file.write('safe')
tops = [tempfile.mkdtemp(dir=top) for top in ('.', None)])"));
    if (has("own_root"))
      expect_output("", session.run("tops.append(tempfile.mkdtemp(dir='/dev/shm'))"));
    return session;
  }

  // A kernel that has no room gives the code an OSError, and the guest then adds a warning.
  static void expect_no_room(Result result) {
    result.files.clear();
    const Failure error = expect_status(Status::error, result).error.value_or(Failure());
    EXPECT_THAT(error.name, AnyOf("OSError", "DiskFull")) << to_json(result);
    EXPECT_THAT(to_json(result), ContainsRegex(kNamesALimit));
    EXPECT_FALSE(result.state_lost);
  }

  static void expect_to_go_on(const Session& session) {
    expect_output("", session.run("for top in tops: shutil.rmtree(top); os.mkdir(top)"));
    expect_output("safe None\n", session.run(R"(
with open(tops[0] + '/more', 'wb') as file: file.write(block)
print(open('kept').read(), bystander.poll()))"));
    session.write_file("written", std::string(1 << 20, 'x'));
  }
};

TEST_F(FullDisk, AWriteForTheHostFailsAndLeavesNothing) {
  const Session session = open();
  const Result result = expect_failure(
      Status::error, "DiskFull", "",
      session.run(WriteFile{.path = "big", .content = std::string(kTooManyBytes, 'x')}));
  EXPECT_THAT(result.error.value_or(Failure()).message, ContainsRegex(kNamesALimit));
  expect_output("2\n", session.run("print(len(os.listdir()))"));
  expect_to_go_on(session);
}

TEST_F(FullDisk, AnInputFileIsRefused) {
  expect_failure(Status::rejected, "DiskFull", "`limits.",
                 run(Request{.limits = where_enforced({.memory = 48 << 20, .disk = 52 << 20}),
                             .files = {{"big", std::string(56 << 20, 'x')}}}));
}

TEST_F(FullDisk, ACellsWriteFails) {
  const Session session = open();
  for (const std::string folder : {"tops[0]", "tops[n % len(tops)]"}) {
    expect_no_room(session.run(R"(
for n in range(400):
    with open(f"{)" + folder + R"(}/{n}", 'wb') as file: file.write(block)
    time.sleep(0.01))"));
    expect_to_go_on(session);
  }
}

TEST_F(FullDisk, OnlyTheWriterEnds) {
  const Session session = open();
  expect_no_room(session.run(R"(
writer = 'for n in $(seq 400); do head -c 1M /dev/zero || exit; sleep 0.01; done'
if os.system(f'{writer} >{tops[1]}/big'): raise OSError)"));
  expect_to_go_on(session);
}

TEST_F(FullDisk, OneLongWriteFails) {
  const Session session = open({.disk = 8 << 20});
  expect_no_room(session.run("with open(tops[1] + '/big', 'wb') as file: file.write(block * 64)"));
  expect_to_go_on(session);
}

TEST_F(FullDisk, SoDoVeryManyEmptyFiles) {
  const Session session = open({.memory = 48 << 20, .disk = 1 << 20});
  expect_no_room(session.run(
      Request{.code = "for n in range(10**6): os.close(os.open(f'{tops[1]}/{n}', os.O_CREAT))",
              .timeout = 3min}));
  expect_output("safe None\n",
                session.run(Request{
                    .code = "shutil.rmtree(tops[1]); print(open('kept').read(), bystander.poll())",
                    .timeout = 3min}));
  expect_output("", session.run("open('new', 'w').close()"));
}

TEST_F(FullDisk, FilesLeaveRoomForALargeInterpreter) {
  const Session session = open({.memory = 192 << 20, .disk = kDiskWhenFull});
  expect_output("", session.run("held = block * 120"));
  expect_failure(Status::error, "DiskFull", "`limits.",
                 session.run(WriteFile{.path = "big", .content = std::string(kTooManyBytes, 'x')}));
  expect_no_room(session.run(R"(
for n in range(400):
    with open(f'{tops[1]}/{n}', 'wb') as file: file.write(block); time.sleep(0.01))"));
  expect_to_go_on(session);
}

TEST_F(FullDisk, AShellKeepsItsVariables) {
  const Session session = host().open_session({.language = "bash", .limits = {.disk = 1 << 20}});
  expect_output("", session.run("printf -v line %99999s"));
  const Result result = expect_status(
      Status::error, session.run("for n in {1..999}; do echo \"$line\" >>big || exit; done"));
  EXPECT_THAT(to_json(result), ContainsRegex("`limits.disk`"));
  expect_output("99999\n", session.run("rm big; echo ${#line} >small; cat small"));
}

TEST_F(FullDisk, AWriterThatIgnoresTheErrorIsStillStopped) {
  const Session session = open({.disk = 8 << 20});
  const Result result = session.run(R"(subprocess.run(['python3', '-c', '''
import resource, signal, time
signal.signal(signal.SIGINT, signal.SIG_IGN)
for n in range(400):
    resource.setrlimit(resource.RLIMIT_FSIZE, resource.getrlimit(resource.RLIMIT_FSIZE)[1:] * 2)
    try:
        with open(str(n), 'wb') as file: file.write(bytes(1 << 20)); time.sleep(0.002)
    except OSError: pass
'''], cwd=tops[1]))");
  EXPECT_FALSE(result.state_lost) << to_json(result);
  expect_output(
      "True\n",
      session.run("print(sum(map(os.path.getsize, glob.glob(tops[1] + '/*'))) < 256 << 20)"));
  expect_to_go_on(session);
}

}  // namespace
}  // namespace sandhost::testing
