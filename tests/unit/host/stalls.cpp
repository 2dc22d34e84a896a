// Tests that one slow thing delays nothing else. Each test holds the slow thing blocked until the
// other thing has finished, so none compares times.
#include <future>

#include "faulty_backend.hpp"

namespace sandhost::detail {
namespace {

using Stalls = FaultyBackendTest;

bool finishes(const Operation& operation) {
  return operation.wait_for(Operation::Event::finished, 30s);
}

template <class T>
bool finishes(const std::future<T>& work) {
  return work.wait_for(30s) == std::future_status::ready;
}

TEST_F(Stalls, ClosingDoesNotWaitBehindOpening) {
  const Host host(options());
  const Session healthy = host.open_session();
  put_file("create.wait");
  std::vector<Operation> openings;
  openings.reserve(70);
  for (int i = 0; i < 70; ++i) openings.push_back(host.start(OpenSession{}));
  // By now the lane for starts is full, and the other openings are queued in it.
  ASSERT_TRUE(comes_true([&] { return calls_to("create") == 1 + 64; }));

  EXPECT_TRUE(finishes(healthy.start(CloseSession{})));
  EXPECT_EQ(calls_to("destroy"), 1);
  remove_file("create.wait");
  for (Operation& each : openings) EXPECT_TRUE(each.wait().ok());
}

TEST_F(Stalls, AFailedRunDoesNotWaitBehindTeardowns) {
  const Host host(options("vanish ok"));
  const Session failing = host.open_session();
  put_file("destroy.hang");
  for (int i = 0; i < 64; ++i) EXPECT_TRUE(host.run("").ok());
  EXPECT_TRUE(comes_true([&] { return calls_to("destroy") == 64; }));
  EXPECT_TRUE(finishes(failing.start(Request{})));
  EXPECT_EQ(calls_to("inspect"), 1);
  remove_file("destroy.hang");
}

TEST_F(Stalls, ACloseBehindHangingTeardownsIsGivenUpWhileRunsKeepFailing) {
  std::string script;
  for (int i = 0; i < 1 + 64; ++i) script += "ok ";
  const Host host(options(script + "vanish", "start_timeout: 3s"));
  const Session session = host.open_session();
  put_file("destroy.hang");
  for (int i = 0; i < 64; ++i) EXPECT_TRUE(host.run("").ok());
  EXPECT_TRUE(comes_true([&] { return calls_to("destroy") == 64; }));
  std::vector<Operation> failing;
  const Operation closing = session.start(CloseSession{});
  EXPECT_TRUE(comes_true([&] {
    failing.push_back(host.start(Request{}));
    return closing.wait_for(Operation::Event::finished, 500ms);
  }));
  EXPECT_GT(calls_to("inspect"), 0);
  remove_file("destroy.hang");
}

TEST_F(Stalls, APluginThatIsClosingAfterAReloadDelaysNobody) {
  const Host host(options());
  ASSERT_TRUE(host.run("").ok());
  put_file("close.hang");
  const auto reloading = std::async(std::launch::async, [&] { host.reload(); });
  EXPECT_TRUE(comes_true([&] { return calls_to("close") == 1; }));
  EXPECT_TRUE(finishes(reloading));
  EXPECT_TRUE(finishes(host.start(Request{})));
  EXPECT_EQ(calls_to("open"), 2);
  remove_file("close.hang");
}

TEST_F(Stalls, ShutdownCancelsGarbageCollectionAndDiagnosis) {
  const Host host(options());
  put_file("collect.wait");
  auto sweeps = std::async(std::launch::async, [&] { return host.collect_garbage("a"); });
  EXPECT_TRUE(comes_true([&] { return calls_to("collect") == 1; }));
  put_file("probe.wait");
  auto report = std::async(std::launch::async, [&] { return host.diagnose("a"); });
  EXPECT_TRUE(comes_true([&] { return calls_to("probe") == 2; }));

  const auto closing = std::async(std::launch::async, [&] { host.close(); });
  EXPECT_TRUE(finishes(closing));
  EXPECT_EQ(calls_to("close"), 1);
  remove_file("collect.wait");
  remove_file("probe.wait");
  EXPECT_EQ(sweeps.get().at(0).problem, "the host was closed");
  EXPECT_EQ(report.get().problem, "the host was closed");
}

TEST_F(Stalls, ClosingASessionCancelsItsOpening) {
  const Host host(options());
  put_file("create.wait");
  Operation opening = host.start(OpenSession{.session = "s"});
  ASSERT_TRUE(comes_true([&] { return calls_to("create") == 1; }));
  EXPECT_TRUE(finishes(host.start(CloseSession{.session = "s"})));
  ASSERT_TRUE(finishes(opening));
  EXPECT_EQ(opening.wait().error.value_or(Failure()).code, ErrorCode::session_closed);
}

TEST_F(Stalls, ClosingASessionThatIsOpeningEndsOnceItsSandboxIsGone) {
  const Host host(options());
  put_file("create.hang");
  put_file("destroy.hang");
  const Operation opening = host.start(OpenSession{.session = "s"});
  EXPECT_TRUE(comes_true([&] { return calls_to("create") == 1; }));
  Operation closing = host.start(CloseSession{.session = "s"});
  EXPECT_TRUE(finishes(opening));
  remove_file("create.hang");
  EXPECT_TRUE(comes_true([&] { return calls_to("destroy") == 1; }));
  EXPECT_FALSE(closing.wait_for(Operation::Event::finished, 0s));
  remove_file("destroy.hang");
  EXPECT_TRUE(closing.wait().ok());
}

// No file can be made to block a write here, so the test stalls the audit log's thread where that
// thread logs its failure to write.
TEST_F(Stalls, ASlowAuditLogDelaysOnlyWhatItMustRecord) {
  std::promise<void> stalled;
  std::promise<void> released;
  HostOptions chosen = options("ok", "audit_log: /dev/full");
  chosen.log = [&](LogLevel level, std::string_view /*message*/) {
    if (level != LogLevel::error) return;
    stalled.set_value();
    released.get_future().wait();
  };
  const Host host(chosen);
  const Session session = host.open_session();
  Operation run = host.start(Request{});
  EXPECT_TRUE(finishes(stalled.get_future()));
  EXPECT_TRUE(finishes(session.start(CloseSession{})));
  EXPECT_FALSE(run.wait_for(Operation::Event::finished, 0s));
  Operation unwanted = host.start(Request{});
  unwanted.cancel();
  EXPECT_EQ(unwanted.wait().status, Status::cancelled);
  released.set_value();
  EXPECT_EQ(run.wait().status, Status::unavailable);
  EXPECT_EQ(calls_to("create"), 1);
}

}  // namespace
}  // namespace sandhost::detail
