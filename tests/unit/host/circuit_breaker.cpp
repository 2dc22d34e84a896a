// Tests CircuitBreaker on a fake clock.
#include "sandbox/circuit_breaker.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace sandhost::detail {
namespace {

class Breaker : public ::testing::Test {
 protected:
  void fail(int times) {
    for (int i = 0; i < times; ++i) breaker_.note_failure("the engine is down");
  }

  Loop loop_{Loop::Mode::manual};
  CircuitBreaker breaker_{loop_, Log({}, LogLevel::info), "a", 3, 10s};
};

TEST_F(Breaker, OnlyFailuresInARowCount) {
  fail(2);
  breaker_.note_success();
  fail(2);
  EXPECT_NO_THROW(breaker_.check_not_paused());
  fail(1);
  EXPECT_TRUE(breaker_.is_paused());
}

TEST_F(Breaker, TheRefusalGivesTheTimeLeftAndTheCause) {
  fail(3);
  loop_.advance(3500ms);
  EXPECT_THAT([&] { breaker_.check_not_paused(); },
              ::testing::ThrowsMessage<Error>(::testing::StrEq(
                  "it is paused for another 7s because it kept failing: the engine is down")));
}

TEST_F(Breaker, FailuresDuringAPauseDoNotLengthenIt) {
  fail(3);
  loop_.advance(10s - 1ms);
  fail(5);
  EXPECT_TRUE(breaker_.is_paused());
  loop_.advance(1ms);
  EXPECT_FALSE(breaker_.is_paused());
}

TEST_F(Breaker, AfterAPauseOneFailureIsEnoughUntilASuccess) {
  fail(3);
  loop_.advance(10s);
  fail(1);
  EXPECT_TRUE(breaker_.is_paused());
  loop_.advance(10s);
  breaker_.note_success();
  fail(1);
  EXPECT_FALSE(breaker_.is_paused());
}

}  // namespace
}  // namespace sandhost::detail
