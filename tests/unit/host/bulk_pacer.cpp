// Tests when bulk data gives way to calls, on a fake clock.
#include "runtime/bulk_pacer.hpp"

#include <gtest/gtest.h>

#include <optional>

namespace sandhost::detail {
namespace {

constexpr size_t kPlenty = size_t{64} << 20;
constexpr size_t kOneSlice = size_t{256} << 10;

// A flow that takes all that it may, whenever it is resumed.
struct GreedyFlow {
  explicit GreedyFlow(BulkPacer& pacer) : flow(pacer, this, [this] { take_all(); }) {}
  void take_all() {
    for (size_t taken = 1; taken > 0 && taken < kPlenty; moved += taken) taken = flow.take(kPlenty);
  }

  size_t moved = 0;
  BulkPacer::Flow flow;
};

class BulkPacing : public testing::Test {
 protected:
  void make_call(BulkPacer::Owner owner, Clock::duration length) {
    const BulkPacer::Call call(pacer_, owner);
    loop_.advance(length);
  }
  // Uses up the flow's free bytes, and leaves it waiting.
  void hold_back(GreedyFlow& bulk) {
    make_call(this, 0ms);
    bulk.take_all();
    EXPECT_EQ(bulk.moved, size_t{1} << 20);
    bulk.moved = 0;
  }

  Loop loop_{Loop::Mode::manual};
  BulkPacer pacer_{loop_, 2};
  GreedyFlow bulk_{pacer_};
};

TEST_F(BulkPacing, NeitherOwnCallsNorSlowOnesHoldAFlowBack) {
  EXPECT_EQ(bulk_.flow.take(kPlenty), kPlenty);
  make_call(&bulk_, 1ms);
  EXPECT_EQ(bulk_.flow.take(kPlenty), kPlenty);
  make_call(this, 20ms);
  EXPECT_EQ(bulk_.flow.take(kPlenty), kPlenty);
  const BulkPacer::Call lasting(pacer_, this);
  loop_.advance(5ms);
  EXPECT_EQ(bulk_.flow.take(kPlenty), kPlenty);
}

TEST_F(BulkPacing, AnOwnCallDoesNotHideAnothers) {
  make_call(this, 1ms);
  make_call(&bulk_, 1ms);
  make_call(&bulk_, 1ms);
  EXPECT_LT(bulk_.flow.take(kPlenty), kPlenty);
}

TEST_F(BulkPacing, FlowsShareTheSlicesUntilTheCallsHaveStopped) {
  GreedyFlow other(pacer_);
  hold_back(bulk_);
  hold_back(other);
  loop_.advance(39ms);
  EXPECT_EQ(bulk_.moved, 10 * kOneSlice);
  EXPECT_EQ(other.moved, 10 * kOneSlice);
  loop_.advance(20ms);
  EXPECT_GT(bulk_.moved, kPlenty);
  EXPECT_GT(other.moved, kPlenty);
}

TEST_F(BulkPacing, ASliceWaitsForACallToEnd) {
  hold_back(bulk_);
  make_call(this, 1ms);
  EXPECT_EQ(bulk_.moved, 0U);
  loop_.run_ready();
  EXPECT_EQ(bulk_.moved, kOneSlice);
}

TEST_F(BulkPacing, CallsWithoutABreakCannotStarveAFlow) {
  hold_back(bulk_);
  for (int calls = 0; calls < 400; ++calls) make_call(this, 1ms);
  EXPECT_EQ(bulk_.moved, 100 * kOneSlice);
}

TEST_F(BulkPacing, AFlowMayEndWhileItWaits) {
  std::optional<GreedyFlow> brief(pacer_);
  hold_back(*brief);
  hold_back(bulk_);
  brief.reset();
  loop_.run_ready();
  EXPECT_EQ(bulk_.moved, kOneSlice);
}

}  // namespace
}  // namespace sandhost::detail
