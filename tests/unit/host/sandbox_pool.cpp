// Tests SandboxPool and PoolSet on a fake clock.
#include "faulty_backend.hpp"

namespace sandhost::detail {
namespace {

class Pool : public FakeClockTest {
 protected:
  // The pool holds two sandboxes, and one failure pauses the backend for ten seconds.
  void start_pool(const std::string& script = "ok", const std::string& more = {}) {
    start_backend(script, more);
    breaker_.emplace(runtime_->loop, runtime_->log, "a", 1, 10s);
    pool_ = &pools_.emplace(factory_, *breaker_).usual();
  }
  void fill() {
    pool_->fill();
    ASSERT_TRUE(run_until([&] { return pool_->level().ready == 2; })) << logged();
  }
  PendingSandbox& take() {
    return request([this](CancelScope& scope) { return pool_->take(scope); });
  }
  void TearDown() override {
    pools_.reset();
    FakeClockTest::TearDown();
  }

  std::optional<CircuitBreaker> breaker_;
  std::optional<PoolSet> pools_;
  SandboxPool* pool_ = nullptr;
};

TEST_F(Pool, RefillsAMomentAfterATake) {
  start_pool();
  fill();
  ASSERT_TRUE(finished(take()).sandbox);
  EXPECT_FALSE(runtime_->has_tasks());
  advance(3ms);
  EXPECT_TRUE(run_until([&] { return pool_->level().ready == 2; }));
  EXPECT_EQ(calls_to("create"), 3);
}

TEST_F(Pool, DestroysAUsedSandboxAMomentLater) {
  start_pool();
  fill();
  pool_->retire(std::move(finished(take()).sandbox));
  EXPECT_FALSE(runtime_->has_tasks());
  advance(300us);
  EXPECT_TRUE(run_until([&] { return calls_to("destroy") == 1; }));
}

TEST_F(Pool, PassesOverSandboxesThatDoNotAnswer) {
  start_pool("no_pong");
  fill();
  // The pause keeps the pool from being refilled while the test runs.
  breaker_->note_failure("the engine is down");
  const PendingSandbox& pending = take();
  advance(10s - 1ms);
  EXPECT_FALSE(pending.is_over);
  advance(1ms);
  EXPECT_TRUE(pending.is_over && !pending.sandbox);
  EXPECT_TRUE(run_until([&] { return calls_to("destroy") == 2; }));
}

TEST_F(Pool, GivesAHeadStartToEachSandboxThatItTries) {
  start_pool("no_pong");
  fill();
  breaker_->note_failure("the engine is down");
  int head_starts = 0;
  const PendingSandbox& pending = request([&](CancelScope& scope) {
    return pool_->take(scope, [&](RunningSandbox& sandbox) {
      ++head_starts;
      sandbox.early_writes.emplace_back(sandbox.link(), *scope.waker, Type::ping, "");
    });
  });
  advance(10s);
  EXPECT_TRUE(pending.is_over && !pending.sandbox);
  EXPECT_EQ(head_starts, 2);
  EXPECT_TRUE(run_until([&] { return calls_to("destroy") == 2; }));
}

TEST_F(Pool, DoesNotWaitForABrokenStreamToBeResumed) {
  start_pool("cut_at_ping");
  fill();
  breaker_->note_failure("the engine is down");
  EXPECT_FALSE(finished(take()).sandbox);
  EXPECT_TRUE(run_until([&] { return calls_to("destroy") == 2; }));
  EXPECT_TRUE(run_until([&] { return !runtime_->has_tasks(); }));
}

TEST_F(Pool, DropsTheSandboxesOfAnOlderRevision) {
  start_pool();
  put_file("revision", "1");
  fill();
  put_file("revision", "2");
  const SandboxPtr& taken = finished(take()).sandbox;
  EXPECT_TRUE(!taken || taken->stamp.revision == 2);
  EXPECT_TRUE(run_until([&] { return calls_to("destroy") == 2; }));
  EXPECT_TRUE(run_until([&] { return pool_->level().ready == 2; }));
  EXPECT_EQ(finished(take()).sandbox->stamp.revision, 2U);
}

TEST_F(Pool, WaitsForARequestAfterAFailure) {
  start_pool("fail fail ok");
  pool_->fill();
  ASSERT_TRUE(run_until([&] { return !runtime_->has_tasks(); }));
  advance(1h);
  EXPECT_FALSE(runtime_->has_tasks());
  EXPECT_THAT(logged(), ::testing::HasSubstr("cannot fill the pool: the engine is down"));
  EXPECT_FALSE(finished(take()).sandbox);
  EXPECT_TRUE(run_until([&] { return pool_->level().ready == 2; }));
}

TEST_F(Pool, IsNotFilledWhileTheBackendIsPaused) {
  start_pool();
  breaker_->note_failure("the engine is down");
  pool_->fill();
  EXPECT_FALSE(runtime_->has_tasks());
  advance(10s);
  fill();
}

TEST_F(Pool, StoppingCancelsRefills) {
  start_pool();
  put_file("create.wait");
  pool_->fill();
  ASSERT_TRUE(run_until([&] { return calls_to("create") == 2; }));
  pool_->stop();
  EXPECT_TRUE(run_until([&] { return !runtime_->has_tasks(); }));
  EXPECT_EQ(pool_->level().size, 0U);
}

TEST_F(Pool, WarmsTheLanguageThatTheConfigNames) {
  start_pool("ok", "warm_language: javascript");
  fill();
  EXPECT_EQ(calls_to("warm javascript"), 2);
  EXPECT_EQ(calls_to("warm python"), 0);
}

// These tests' backend says that its sandboxes run on this machine.
class CheapPools : public Pool {
 protected:
  void SetUp() override {
    start_pool("host_cpus");
    fill();
  }
  SandboxKind kind_with(uint64_t mebibytes) const {
    SandboxKind kind = pool_->kind();
    kind.limits.memory = mebibytes << 20;
    return kind;
  }
  // Returns how many sandboxes all of the pools hold, once none is being made.
  size_t settled_level() {
    EXPECT_TRUE(run_until([&] { return !runtime_->has_tasks(); }));
    return pools_->level().ready;
  }
  void want_twice(const SandboxKind& kind) {
    pools_->learn(kind);
    pools_->learn(kind);
    settled_level();
  }
  PendingSandbox& acquire(const SandboxKind& kind) {
    return request([this, kind](CancelScope& scope) { return pools_->acquire(kind, scope); });
  }
  // Returns whether a sandbox of this kind is to be had without making one.
  bool is_ready(const SandboxKind& kind) {
    const int made = calls_to("create");
    const SandboxPtr sandbox = std::move(finished(acquire(kind)).sandbox);
    EXPECT_EQ(sandbox->limits.memory, kind.limits.memory);
    return calls_to("create") == made;
  }
};

TEST_F(CheapPools, LimitsThatRecurGetAPoolUntilTheyFallOutOfUse) {
  pools_->learn(kind_with(64));
  EXPECT_EQ(settled_level(), 2U);
  pools_->learn(kind_with(64));
  EXPECT_EQ(settled_level(), 4U);
  EXPECT_FALSE(is_ready(kind_with(65)));
  advance(9min);
  EXPECT_TRUE(is_ready(kind_with(64)));
  advance(1s);
  EXPECT_EQ(settled_level(), 4U);
  advance(10min);
  EXPECT_EQ(settled_level(), 2U);
}

TEST_F(CheapPools, EachLanguageInUseIsWarmed) {
  want_twice({pool_->kind().limits, "javascript"});
  EXPECT_EQ(calls_to("warm javascript"), 2);
}

TEST_F(CheapPools, OnlyAnIdlePoolGivesWayToANewOne) {
  for (uint64_t size = 100; size < 113; ++size) want_twice(kind_with(size));
  EXPECT_EQ(settled_level(), 2U + 24U);
  EXPECT_FALSE(is_ready(kind_with(112)));
  advance(10s);
  want_twice(kind_with(112));
  EXPECT_EQ(settled_level(), 2U + 24U);
  EXPECT_TRUE(is_ready(kind_with(112)));
  EXPECT_FALSE(is_ready(kind_with(100)));
}

TEST_F(CheapPools, ABurstGrowsThePoolForAWhileAndOneQuickCallerDoesNot) {
  breaker_->note_failure("no refill may serve these requests");
  for (int i = 0; i < 5; ++i) finished(acquire(pool_->kind()));
  advance(10s);
  pool_->fill();
  EXPECT_EQ(settled_level(), 2U);

  breaker_->note_success();
  breaker_->note_failure("no refill may serve the burst");
  std::vector<PendingSandbox*> burst(5);
  for (PendingSandbox*& each : burst) each = &acquire(pool_->kind());
  for (PendingSandbox* each : burst) finished(*each);
  advance(10s);
  pool_->fill();
  EXPECT_EQ(settled_level(), 5U);
  advance(1min);
  EXPECT_EQ(settled_level(), 2U);
}

TEST_F(Pool, ABackendOnOtherMachinesKeepsOnlyWhatTheConfigAsks) {
  start_pool();
  fill();
  for (int i = 0; i < 3; ++i) pools_->learn({pool_->kind().limits, "bash"});
  EXPECT_FALSE(runtime_->has_tasks());
  EXPECT_EQ(pools_->level().size, 2U);
}

}  // namespace
}  // namespace sandhost::detail
