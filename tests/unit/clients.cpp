// Tests the parts of the host that a server needs: clients, quotas and reloading. The server's own
// tests go further, but they do not run under ThreadSanitizer.
#include <thread>

#include "support/fixture.hpp"

namespace sandhost::testing {
namespace {

class Clients : public HostTest {
 protected:
  static std::shared_ptr<const Client> client(Client rights) {
    return std::make_shared<const Client>(std::move(rights));
  }
  Session open_for(const std::shared_ptr<const Client>& opener) {
    return host().adopt_session(host().start(OpenSession{}, {}, opener).wait());
  }
  void expect_load(size_t running, size_t queued) {
    const Load load = host().load();
    EXPECT_EQ(load.running, running);
    EXPECT_EQ(load.queued, queued);
  }

  const Command endless_{.arguments = {"sleep", "600"}, .timeout = 10min};
  const Command background_{.arguments = {"sleep", "600"}, .background = true};
};

TEST_F(Clients, AClientsSessionsAreItsOwn) {
  const auto ann = std::make_shared<const Client>(Client{.name = "ann", .max_sessions = 1});
  const auto open = [&](const char* name) {
    return host().start(OpenSession{.session = name}, {}, ann).wait();
  };
  expect_status(Status::ok, open("s"));
  expect_failure(Status::rejected, "TooManySessions", "may have 1", open("t"));
  expect_failure(Status::rejected, "UnknownSession", "", run(Request{.session = "s"}));
  EXPECT_EQ(host().load().sessions, 1U);
}

TEST_F(Clients, AnAdoptedSessionKeepsItsClientAndTheQuota) {
  const Session session = open_for(client({.name = "ann", .concurrency = 1}));
  expect_output("1\n", session.run("print(1)"));
  const Operation first = session.start(endless_);
  const Operation second = session.start(endless_);
  expect_load(1, 1);
  session.close();
  EXPECT_EQ(host().load().sessions, 0U);
  expect_failure(Status::rejected, "BadRequest", "needs a name",
                 host().start(Request{}, {}, client({})).wait());
}

TEST_F(Clients, CommandsTakePlacesButABackgroundOneBlocksNoCell) {
  configure("queue: {concurrency: 1}");
  const Session session = host().open_session();
  Operation server = session.start(background_);
  expect_output("1\n", session.run("print(1)"));
  expect_output("", session.run(Command{.arguments = {"true"}}));

  expect_output(
      "", session.run(Command{.arguments = {"true"}, .background = true, .keeps_session = true}));

  Operation next_server = session.start(Command{.arguments = {"true"}, .background = true});
  Operation command = session.start(endless_);
  Operation next_command = session.start(Command{.arguments = {"true"}});
  Operation fresh = host().start(Request{});
  expect_load(2, 3);
  server.cancel();
  command.cancel();
  for (Operation* each : {&next_server, &next_command, &fresh}) expect_output("", each->wait());
}

TEST_F(Clients, ClosingASessionEndsItsQueuedCommands) {
  configure("queue: {concurrency: 1, timeout: 1h}");
  const Session busy = host().open_session();
  const Session closing = host().open_session();
  const Operation blocker = busy.start(endless_);
  Operation queued = closing.start(endless_);
  closing.close();
  expect_failure(Status::rejected, "SessionClosed", "", queued.wait());
}

TEST_F(Clients, AnAdoptedSessionGetsItsClientsNewRights) {
  const Session session = open_for(client({.name = "ann"}));
  host().update_client(client({.name = "ann", .backends = {"docker"}}));
  expect_failure(Status::rejected, "Forbidden", "may not use", session.run("1"));
}

TEST_F(Clients, ABatchThatIsCollectedLateOutlastsTheQueuesTimeout) {
  configure("{queue: {concurrency: 1, timeout: 50ms}, buffer_budget: 8MiB}");
  const Session session = host().open_session();
  session.write_file("large", std::string(9 << 20, 'x'));
  Operation blocker = session.start(endless_);
  Operation uncollected = session.start(ReadFile{.path = "large"});
  ASSERT_TRUE(uncollected.wait_for(Operation::Event::finished, 5min));
  std::array batch{session.start(Command{.arguments = {"true"}}),
                   session.start(Command{.arguments = {"true"}})};
  std::this_thread::sleep_for(300ms);
  blocker.cancel();
  for (Operation& each : batch) expect_output("", each.wait());
}

TEST_F(Clients, UnreadStreamsDelayNoOtherDownload) {
  const Session session = configure("buffer_budget: 8MiB").open_session();
  session.write_file("large", std::string(4 << 20, 'x'));
  std::vector<Operation> unread;
  for (int i = 0; i < 6; ++i) {
    unread.push_back(session.start(ReadFile{.path = "large"}, {.output = true}));
    ASSERT_TRUE(unread.back().wait_for(Operation::Event::readable, 1min));
  }
  EXPECT_EQ(session.list_files().size(), 1U);
}

TEST_F(Clients, OneClientCannotTakeEveryPlace) {
  configure("{queue: {concurrency: 4}, sessions: {max_open: 3}}");
  const auto ann = client({.name = "ann"});
  const std::array hers{open_for(ann), open_for(ann)};
  expect_contains(error_from([&] { open_for(ann); }), "kept for clients that have none");
  std::vector<Operation> held;
  for (int i = 0; i < 5; ++i) {
    held.push_back(hers[0].start(endless_));
    held.push_back(hers[1].start(background_));
  }
  expect_load(6, 4);
  const Session his = open_for(client({.name = "bob"}));
  expect_output("1\n", his.run("print(1)"));
  expect_output("", his.run(Command{.arguments = {"true"}, .background = true}));
}

TEST_F(Clients, AnOnlyClientMayTakeEveryPlace) {
  configure("queue: {concurrency: 2}");
  const Session session = open_for(client({.name = "ann", .is_only_client = true}));
  const std::array held{session.start(endless_), session.start(endless_)};
  expect_load(2, 0);
}

TEST_F(Clients, AClientsWaitingRequestsAreBoundedInBytes) {
  configure("{queue: {concurrency: 1}, buffer_budget: 8MiB}");
  const Session session = host().open_session();
  Operation blocker = session.start(endless_);
  const Request large{.input = std::string(5 << 20, 'x')};
  Operation hers = host().start(large, {}, client({.name = "ann"}));
  expect_failure(Status::rejected, "QueueFull", "buffer_budget",
                 host().start(large, {}, client({.name = "ann"})).wait());
  Operation his = host().start(large, {}, client({.name = "bob"}));
  blocker.cancel();
  expect_output("", hers.wait());
  expect_output("", his.wait());
}

TEST_F(Clients, ARemovedClientsCallsAndSessionsEnd) {
  const Session hers = open_for(client({.name = "ann"}));
  const Session his = open_for(client({.name = "anna"}));
  Operation shell = hers.start(background_);
  Operation fresh = host().start(Request{.code = "import time; time.sleep(600)", .timeout = 10min},
                                 {}, client({.name = "ann"}));
  host().remove_client("ann");
  expect_status(Status::cancelled, shell.wait());
  expect_failure(Status::cancelled, "Cancelled", "its client was removed", fresh.wait());
  expect_failure(Status::rejected, "SessionClosed", "", hers.run("1"));
  expect_output("1\n", his.run("print(1)"));
}

TEST_F(Clients, AMemoryBudgetStillCountsSessionsFromBeforeAReload) {
  configure(
      "{limits: {memory: 100MiB}, queue: {timeout: 50ms}, backends: {local: {memory_budget: "
      "150MiB}}}");
  const Session session = host().open_session();
  host().reload();
  expect_failure(Status::rejected, "QueueFull", "memory_budget", run(""));
  session.close();
  expect_output("", run(""));
}

TEST_F(Clients, ReloadsUnderLoadLoseNothing) {
  const Host reloading({.config_file = scratch().write("config.yaml", "env: {V: old}")});
  const Session session = reloading.open_session();
  const Request say{.code = "echo $V", .language = "bash"};
  {
    const std::jthread busy([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) expect_status(Status::ok, reloading.run(say));
    });
    scratch().write("config.yaml", "env: {V: new}");
    for (int round = 0; round < 5; ++round) {
      reloading.reload();
      expect_output("new\n", reloading.run(say));
      // The pause lets old configs be dropped while runs are under way.
      std::this_thread::sleep_for(300ms);
    }
  }
  scratch().write("config.yaml", "enf: {}");
  expect_contains(error_from([&] { reloading.reload(); }), "unknown key");
  expect_output("new\n", reloading.run(say));
  expect_output("old\n", session.run(say));
}

}  // namespace
}  // namespace sandhost::testing
