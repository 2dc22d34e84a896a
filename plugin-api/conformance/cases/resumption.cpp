// Tests a backend that can resume a broken stream. Code breaks the stream here by killing the
// process that the engine attached it to.
#include <sandhost/plugin.h>

#include "support/fixture.hpp"

namespace sandhost::testing {
namespace {

class Resumption : public SessionTest {
 protected:
  void SetUp() override {
    SessionTest::SetUp();
    SKIP_WITHOUT(SANDHOST_ABILITY_RESUMABLE);
    configure("log_level: info", {}, false);
  }
};

TEST_F(Resumption, NothingIsLostOrRepeated) {
  const Session session = host().open_session();
  const Result found = expect_status(Status::ok, session.run(R"(
import contextlib, glob, os, signal, time
def attachers():
    for path in glob.glob("/proc/[0-9]*/cmdline"):
        try: words = open(path).read().split("\0")
        except OSError: continue
        if words[0].endswith("sandhost-guest") and {"--attach", "--resume"} & set(words):
            yield int(path.split("/")[2])
print(len(list(attachers()))))"));
  if (found.out == "0\n") GTEST_SKIP() << "the code cannot see a process with --attach";
  const Result result = expect_status(Status::ok, session.run(R"(
killed, line = set(), 0
while len(killed) < 3:
    for pid in attachers():
        killed.add(pid)
        with contextlib.suppress(ProcessLookupError): os.kill(pid, signal.SIGKILL)
    print(line, flush=True)
    line += 1
    time.sleep(0.3)
_ = open("data", "w").write("x" * 3000000))"));
  std::string lines;
  for (int line = 0; lines.size() < result.out.size(); ++line) lines += std::to_string(line) + "\n";
  EXPECT_EQ(result.out, lines);
  ASSERT_EQ(result.files.size(), 1U);
  EXPECT_TRUE(result.files[0].content == std::string(3000000, 'x'));
  expect_output(std::to_string(std::ranges::count(lines, '\n')) + "\n", session.run("print(line)"));
  EXPECT_GE(count_in_log("was resumed"), 1U) << log();
}

TEST_F(Resumption, CodeCannotAttach) {
  const Session session = host().open_session();
  expect_output("[b'', b'', b'', b'', b'']\n", session.run(R"(
import array, socket, struct
def offer(message):
    ours, theirs = socket.socketpair()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender, theirs:
        sender.connect(b"\0sandhost-stream".ljust(108, b"\0"))
        fds = array.array("i", [theirs.fileno()] * 4)
        sender.sendmsg([message], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, fds)])
    ours.settimeout(60)
    return ours.recv(100)
guess = struct.pack("<I16sQQ", 16, b"", 99, 0)
print([offer(each) for each in (b"first", guess, b"\xff" * len(guess), b"x" * 9999, guess[:4])]))"));
  expect_output("1\n", session.run("print(1)"));
  EXPECT_EQ(count_in_log("was resumed"), 0U) << log();
}

}  // namespace
}  // namespace sandhost::testing
