// Tests BlockingPool, and the assertions that keep blocking work off the loop.
#include "runtime/blocking_pool.hpp"

#include <future>

#include "faulty_backend.hpp"

namespace sandhost::detail {
namespace {

class Blocking : public ::testing::Test {
 protected:
  bool ends(const BlockingHandle& call) {
    return comes_true([&] {
      loop_.run_ready();
      return call.is_done();
    });
  }

  Loop loop_{Loop::Mode::manual};
  std::optional<BlockingPool> pool_{std::in_place, loop_};
  BlockingLane narrow_{1};
  std::promise<void> release_;
  std::function<void(CancelToken&)> block_ =
      [released = release_.get_future().share()](CancelToken&) { released.wait(); };
};

TEST_F(Blocking, AJobWaitsOnlyBehindItsOwnLane) {
  const auto blocker = pool_->start(narrow_, block_);
  auto behind = pool_->start(narrow_, [](CancelToken&) { return 1; });
  auto beside = pool_->start(BlockingLane(1), [](CancelToken&) { return 2; });
  EXPECT_TRUE(ends(beside));
  EXPECT_TRUE(behind.is_in_lane());
  release_.set_value();
  ASSERT_TRUE(ends(behind));
  EXPECT_EQ(behind.take() + beside.take(), 3);
}

TEST_F(Blocking, AJobThatIsCancelledInItsLaneNeverRuns) {
  const auto blocker = pool_->start(narrow_, block_);
  const auto has_run = std::make_shared<std::atomic<bool>>(false);
  pool_->start(narrow_, [has_run](CancelToken&) { *has_run = true; }).cancel();
  const auto last = pool_->start(narrow_, [](CancelToken&) {});
  release_.set_value();
  EXPECT_TRUE(ends(last));
  EXPECT_FALSE(*has_run);
}

TEST_F(Blocking, AnUnwantedResultIsDestroyedOffTheLoop) {
  const auto destroyed_off_loop = std::make_shared<std::atomic<bool>>(false);
  auto call = pool_->start(narrow_, [destroyed_off_loop](CancelToken&) {
    return std::shared_ptr<void>(
        nullptr, [destroyed_off_loop](void*) { *destroyed_off_loop = !is_loop_thread; });
  });
  ASSERT_TRUE(ends(call));
  call.cancel();
  ASSERT_TRUE(ends(call));
  EXPECT_TRUE(*destroyed_off_loop);
}

TEST_F(Blocking, ThePoolCancelsAndAbandonsAJobThatIsStillRunning) {
  const auto was_cancelled = std::make_shared<std::promise<bool>>();
  std::future<bool> seen = was_cancelled->get_future();
  pool_
      ->start(narrow_,
              [block = block_, was_cancelled](CancelToken& token) {
                block(token);
                was_cancelled->set_value(token.is_cancelled());
              })
      .detach();
  pool_.reset();
  release_.set_value();
  EXPECT_TRUE(seen.get());
}

// Makes a plugin call on the loop's own thread.
void probe_on_the_loop(const HostOptions& options) {
  const auto config = std::make_shared<const Config>(Config::load(options));
  const auto plugin =
      std::make_shared<PluginInstance>(config, config->backend("a"), Log({}, LogLevel::info));
  const CallDeadline deadline{Clock::now() + 1min, -1};
  plugin->probe(deadline);
  const Loop loop(Loop::Mode::manual);
  plugin->probe(deadline);
}

class ThreadCheckDeathTest : public FaultyBackendTest {
 protected:
  void SetUp() override {
#ifdef NDEBUG
    GTEST_SKIP() << "the assertions are active only without NDEBUG";
#endif
  }
};

TEST_F(ThreadCheckDeathTest, BlockingOnTheLoopAborts) {
  EXPECT_DEATH(probe_on_the_loop(options()), "made on the event loop");
  const Loop loop(Loop::Mode::manual);
  EXPECT_DEATH(AuditFile::open("/dev/null"), "made on the event loop");
}

TEST_F(ThreadCheckDeathTest, UsingTheLoopFromAnotherThreadAborts) {
  EXPECT_DEATH(
      {
        Loop loop;
        Timer(loop, [] {}).set(Clock::now());
      },
      "used from another thread");
}

}  // namespace
}  // namespace sandhost::detail
