// Tests the buffer budget, which pauses sandboxes while the host holds too many bytes of results
// that no caller has collected.
#include <thread>

#include "support/fixture.hpp"

namespace sandhost::testing {
namespace {

using Buffers = SessionTest;
using Event = Operation::Event;

constexpr size_t kLarge = size_t{10} << 20;

// Reads a file that is larger than the whole budget, and leaves its result uncollected.
Operation fill_the_budget(const Session& session) {
  session.write_file("large", std::string(kLarge, 'x'));
  Operation reading = session.start(ReadFile{.path = "large"});
  EXPECT_TRUE(reading.wait_for(Event::finished, 5min));
  return reading;
}

TEST_F(Buffers, UncollectedResultsHoldBackNewWorkButNothingThatIsAwaited) {
  const Session session = configure("buffer_budget: 8MiB").open_session();
  Operation uncollected = fill_the_budget(session);
  Operation held_back = session.start(Command{.arguments = {"touch", "ran"}});
  // The second command is also held back until the test waits for it. Waiting for the second must
  // not let the first start.
  Operation awaited = session.start(Command{.arguments = {"sh", "-c", "sleep 0.3; ls | wc -l"}});
  std::this_thread::sleep_for(50ms);
  expect_output("1\n", awaited.wait());
  EXPECT_EQ(uncollected.wait().out.size(), kLarge);
  EXPECT_TRUE(eventually([&] { return session.list_files().size() == 2; }));
  expect_output("", held_back.wait());
}

TEST_F(Buffers, APausedResultArrivesWhole) {
  const Session session = configure("buffer_budget: 8MiB").open_session();
  Operation paused = session.start(Request{.code = R"(
import os, time
open('started', 'w').close()
while not os.path.exists('go'): time.sleep(0.01)
class Large:
    def _repr_html_(self): return 'x' * (5 << 20)
display(Large())
open('made', 'wb').write(bytes(3 << 20));)"});
  ASSERT_TRUE(eventually([&] { return !session.list_files().empty(); }));
  Operation uncollected = fill_the_budget(session);
  expect_output("", session.run(Command{.arguments = {"sh", "-c", "rm large; touch go; sleep 1"}}));
  EXPECT_EQ(host().load().running, 1U) << "the cell's result was not held back";

  uncollected.wait();
  const Result& result = paused.wait();
  ASSERT_EQ(result.status, Status::ok);
  ASSERT_EQ(result.displays.size(), 1U);
  EXPECT_EQ(result.displays[0].at("text/html"), std::string(5 << 20, 'x'));
  const auto made = std::ranges::find(result.files, "made", &File::path);
  ASSERT_NE(made, result.files.end());
  EXPECT_EQ(made->content, std::string(3 << 20, '\0'));
}

TEST_F(Buffers, ResultsPastTheBudgetCanBeCollectedInAnyOrder) {
  const Session session = configure("buffer_budget: 8MiB").open_session();
  std::vector<Operation> cells;
  for (const char* name : {"a", "b", "c"}) {
    cells.push_back(session.start(
        Request{.code = "open('" + std::string(name) + "', 'wb').write(bytes(6 << 20));"}));
  }
  for (; !cells.empty(); cells.pop_back()) {
    const Result& result = cells.back().wait();
    ASSERT_EQ(result.files.size(), 1U);
    EXPECT_EQ(result.files[0].content.size(), size_t{6} << 20);
  }
}

TEST_F(Buffers, ASessionKeepsItsOwnOutputLimitWhenItComesFromThePool) {
  expect_output("", run(""));
  ASSERT_TRUE(eventually([&] {
    const PoolLevel pool = host().load().pools.at(0);
    return pool.ready > 0 || pool.size == 0;
  }));
  const Session session = host().open_session({.limits = {.output = 1000}});
  EXPECT_GT(session.run("print('x' * 2000)").out_dropped, 0U);
}

}  // namespace
}  // namespace sandhost::testing
