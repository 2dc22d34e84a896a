// Tests that a denied network request is reported only to the run or command that made it.
#include <sandhost/plugin.h>

#include "support/fixture.hpp"

namespace sandhost::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

// Python helpers that precede every cell and command. The host's proxy denies each request that
// they make, so these tests need no network.
constexpr const char* kHelpers = R"(
import os, socket, time
def connect():
    return socket.create_connection(('127.0.0.1', 3128))
def ask(name, proxy=None):
    proxy = proxy or connect()
    proxy.sendall(f'GET http://{name}.example.test/ HTTP/1.1\r\n\r\n'.encode())
    proxy.recv(1)
    tell(name + '-asked')
def tell(name):
    open(name, 'w').close()
def wait_for(name):
    while not os.path.exists(name): time.sleep(0.01)
)";

std::vector<std::string> denied_in(const Result& result) {
  EXPECT_TRUE(result.ok()) << to_json(result);
  std::vector<std::string> names;
  names.reserve(result.denials.size());
  for (const Denial& each : result.denials)
    names.push_back(each.host.substr(0, each.host.find('.')));
  return names;
}

class Denials : public HostTest {
 protected:
  void SetUp() override {
    HostTest::SetUp();
    if (has(SANDHOST_ABILITY_NATIVE_POLICY)) GTEST_SKIP() << "its engine enforces policies";
    for (const char* ability : {SANDHOST_ABILITY_SESSIONS, SANDHOST_ABILITY_LIVE_INPUT,
                                SANDHOST_ABILITY_LOOPBACK, SANDHOST_ABILITY_OWN_ROOT}) {
      SKIP_WITHOUT(ability);
    }
    const std::string policy =
        "version: 1\nnetwork_policies: {it: {endpoints: [{host: allowed.example.test, port: 80}], "
        "binaries: [path: /**]}}";
    configure("policy: " + scratch().write("policy.yaml", policy), {}, false);
    expect_status(Status::ok, run(OpenSession{.session = "s"}));
  }

  Result cell(const std::string& code, const std::string& id = {}) {
    return run(Request{.code = kHelpers + code, .id = id, .session = "s"});
  }
  Operation command(const std::string& code) {
    return host().start(Command{.arguments = {"python3", "-c", kHelpers + code}, .session = "s"});
  }
};

TEST_F(Denials, GoToTheJobThatAskedWhicheverEndsFirst) {
  // The daemon makes its request only after it has been orphaned and has called setsid().
  Operation slow = command(R"(
if os.fork() == 0:
    os.setsid()
    if os.fork() == 0:
        wait_for('orphaned')
        ask('daemon')
    os._exit(0)
os.wait()
tell('orphaned')
wait_for('daemon-asked')
ask('command')
wait_for('go')
)");
  EXPECT_THAT(denied_in(cell("wait_for('command-asked'); ask('cell'); kept = connect()")),
              ElementsAre("cell"));
  EXPECT_THAT(denied_in(cell("ask('reused', kept); tell('go')")), ElementsAre("reused"));
  EXPECT_THAT(denied_in(slow.wait()), ElementsAre("daemon", "command"));
}

TEST_F(Denials, OfWorkThatOutlivesItsCellAreAWarningThatNamesTheCell) {
  const std::string leave_work = R"(
import concurrent.futures, threading
if os.fork() == 0:
    wait_for('go')
    ask('process')
    os._exit(0)
threading.Thread(target=lambda: (wait_for('process-asked'), ask('thread'))).start()
pool = concurrent.futures.ThreadPoolExecutor(1)
pool.submit(int).result()
)";
  EXPECT_THAT(denied_in(cell(leave_work, "early")), IsEmpty());
  const Result later =
      cell("tell('go'); wait_for('thread-asked'); pool.submit(ask, 'pool').result()");
  EXPECT_THAT(denied_in(later), ElementsAre("pool"));
  for (const std::string name : {"process", "thread"}) {
    EXPECT_THAT(later.warnings, ::testing::Contains(HasSubstr("'early', was denied GET " + name +
                                                              ".example.test")));
  }
}

}  // namespace
}  // namespace sandhost::testing
