// Tests a result's usage and timing, the limit on CPU time, and that load changes no answer.
#include <thread>

#include "support/fixture.hpp"

namespace sandhost::testing {
namespace {

// `burn(s)` uses that many seconds of CPU.
constexpr const char* kBurn = R"(import os, signal, time
def burn(seconds):
    end = time.process_time() + seconds
    while time.process_time() < end: pass
)";
constexpr uint64_t kMiB = uint64_t{1} << 20;

std::string burning(const std::string& code) {
  return kBurn + code;
}

using UsageOfRuns = HostTest;
using UsageOfCells = SessionTest;

TEST_F(UsageOfRuns, CountsChildrenAndOrphans) {
  const Result result = expect_status(Status::ok, run(burning(R"(
done, held = os.pipe()
if os.fork() == 0:
    if os.fork() == 0: burn(0.3)
    else: burn(0.1)
    os._exit(0)
os.close(held); burn(0.1); os.wait(); os.read(done, 1))")));
  EXPECT_GE(result.usage.cpu, 470ms);
  EXPECT_LE(result.usage.cpu, 2 * result.timing.run + 100ms);
  const Timing& timing = result.timing;
  EXPECT_GE(timing.run, 300ms);
  EXPECT_LE(timing.queued + timing.start + timing.run, result.duration + 1ms);
}

TEST_F(UsageOfRuns, MemoryIsThePeakOfTheWholeTree) {
  const uint64_t brief =
      run("import time; x = b'x' * (100 << 20); time.sleep(0.3); del x").usage.peak_memory_bytes;
  EXPECT_GT(brief, 100 * kMiB);
  EXPECT_LT(brief, 190 * kMiB);
  const Result shared = expect_status(Status::ok, run(R"(import os, time
ready, told = os.pipe()
for _ in range(3):
    if os.fork() == 0:
        x = b'x' * (60 << 20); os.write(told, b'!'); time.sleep(99)
for _ in range(3): os.read(ready, 1))"));
  EXPECT_GT(shared.usage.peak_memory_bytes, 180 * kMiB);
}

TEST_F(UsageOfRuns, CpuTimeStopsEveryKindOfTree) {
  for (const char* code : {
           "burn(999)",
           "for _ in range(3): os.fork()\nburn(0.25); time.sleep(999)",
           "while True:\n if os.fork() == 0: burn(0.02); os._exit(0)\n os.wait()",
           "while True:\n if os.fork() == 0:\n  if os.fork() == 0: burn(0.02)\n  os._exit(0)\n"
           " os.wait(); time.sleep(0.03)",
           "signal.signal(signal.SIGCHLD, signal.SIG_IGN)\n"
           "while True:\n if os.fork() == 0: burn(0.4); os._exit(0)\n time.sleep(0.3)",
       }) {
    SCOPED_TRACE(code);
    const Result result =
        expect_failure(Status::timeout, "Timeout", "`cpu_time` limit of 1s",
                       run(Request{.code = burning("print('early', flush=True)\n") + code,
                                   .timeout = 5min,
                                   .limits = {.cpu_time = 1s}}));
    EXPECT_EQ(result.out, "early\n");
    EXPECT_FALSE(result.exit_code);
  }
}

TEST_F(UsageOfRuns, WaitingUsesNoCpuTimeAndARequestCannotRaiseTheLimit) {
  configure("limits: {cpu_time: 1s}");
  expect_status(Status::ok, run("import time; time.sleep(1.2)"));
  expect_failure(Status::rejected, "BadRequest", "limits.cpu_time",
                 run(Request{.code = "1", .limits = {.cpu_time = 2s}}));
}

TEST_F(UsageOfRuns, BusyCodeGainsOnlyTheTimeThatItLost) {
  const Timing timing =
      expect_status(Status::timeout, run(Request{.code = "while True: pass", .timeout = 1s}))
          .timing;
  EXPECT_LT(timing.run - timing.cpu_wait, 12s);
}

TEST_F(UsageOfCells, IsEachCellsOwn) {
  const Session session = host().open_session({});
  const Result first = session.run(burning("x = b'x' * (300 << 20); burn(0.5); del x"));
  EXPECT_GE(first.usage.cpu, 480ms);
  EXPECT_GT(first.usage.peak_memory_bytes, 300 * kMiB);
  const Result second = session.run("time.sleep(0.05)");
  EXPECT_LT(second.usage.cpu, 400ms);
  EXPECT_LT(second.usage.peak_memory_bytes, 300 * kMiB);
  EXPECT_GE(session.run(Command{.arguments = {"python3", "-c", burning("burn(0.3)")}}).usage.cpu,
            280ms);
}

TEST_F(UsageOfCells, CpuTimeKeepsTheStateAndLeavesOutOtherCommands) {
  const Session session = host().open_session({});
  const Limits limit{.cpu_time = 500ms};
  expect_failure(Status::timeout, "Timeout", "cpu_time",
                 session.run(Request{.code = burning("n = 1; burn(999)"), .limits = limit}));
  expect_status(
      Status::ok,
      session.run(Command{.arguments = {"sh", "-c", "while :; do :; done >/dev/null 2>&1 &"}}));
  expect_output("1\n", session.run(Request{.code = "time.sleep(1.5); print(n)", .limits = limit}));
}

TEST_F(UsageOfCells, ASessionsCpuTimeBoundsItsCommandsAfterASleep) {
  configure("sessions: {store: '" + scratch().path().string() + "/store'}");
  const Session session = host().open_session({.limits = {.cpu_time = 1s}});
  session.sleep();
  expect_failure(Status::timeout, "Timeout", "cpu_time",
                 session.run(Command{.arguments = {"sh", "-c", "while :; do :; done"}}));
}

// Each job's work is a count, and not a time, because some kernels count waiting as CPU time.
class UnderLoad : public HostTest {
 protected:
  void SetUp() override {
    HostTest::SetUp();
    SKIP_WITHOUT("host_cpus");
    const Result rate =
        run("import time; n = 0; end = time.process_time() + 0.5\n"
            "while time.process_time() < end: n += sum(range(9999)) > 0\nprint(n)");
    half_second_ = "for _ in range(" + rate.out + "): sum(range(9999))";
  }

  static unsigned crowd() { return std::min(12 * std::thread::hardware_concurrency(), 60U); }

  std::string half_second_;
};

TEST_F(UnderLoad, SlowRunsWaitTheirTurns) {
  std::vector<Operation> runs;
  while (runs.size() < crowd())
    runs.push_back(host().start(Request{.code = half_second_, .timeout = 3s}));
  Elapsed queued{};
  for (Operation& each : runs) queued += expect_status(Status::ok, each.wait()).timing.queued;
  if (crowd() > std::thread::hardware_concurrency()) {
    EXPECT_GT(queued, 0ms);
  }
}

TEST_F(UnderLoad, SlowCellsLoseNoTimeToEachOther) {
  SKIP_WITHOUT("sessions");
  std::vector<Session> sessions;
  while (sessions.size() < crowd()) {
    sessions.push_back(host().open_session({.limits = where_enforced({.memory = 256 * kMiB})}));
    sessions.back().run("");
  }
  std::vector<Operation> cells;
  cells.reserve(sessions.size());
  for (const Session& each : sessions)
    cells.push_back(each.start(Request{.code = half_second_, .timeout = 3s}));
  // Code that only waits gains nothing from the load, and code that never ends is still stopped.
  Operation endless = host().start(Request{.code = "while True: pass", .timeout = 1s});
  expect_status(Status::timeout, run(Request{.code = "import time; time.sleep(4)", .timeout = 1s}));
  expect_status(Status::timeout, endless.wait());
  for (Operation& each : cells) expect_status(Status::ok, each.wait());
}

}  // namespace
}  // namespace sandhost::testing
