// Tests SandboxFactory, and the deadlines of the plugin calls beneath it, on a fake clock.
#include "faulty_backend.hpp"

namespace sandhost::detail {
namespace {

class Factory : public FakeClockTest {
 protected:
  PendingSandbox& create() {
    return request([this](CancelScope& scope) {
      return factory_->create(limits_, no_env_, language_, scope);
    });
  }
  PendingSandbox& create_warm() {
    return request([this](CancelScope& scope) {
      return factory_->create_warm({limits_, language_}, nullptr, Urgency::ahead, scope);
    });
  }

  const ResolvedLimits limits_;
  const Dictionary no_env_;
  const std::string language_ = "python";
};

TEST_F(Factory, ProbesOnceAndWarmsOnlyWhenAsked) {
  start_backend();
  EXPECT_TRUE(finished(create()).sandbox);
  EXPECT_EQ(calls_to("warm python"), 0);
  EXPECT_TRUE(finished(create_warm()).sandbox);
  EXPECT_EQ(calls_to("warm python"), 1);
  EXPECT_EQ(calls_to("probe"), 1);
}

TEST_F(Factory, ASilentGuestFailsAtTheStartTimeout) {
  start_backend("mute", "start_timeout: 20s");
  put_file("revision", "7");
  const PendingSandbox& pending = create();
  // The factory notes the revision as it takes the sandbox over from the plugin.
  ASSERT_TRUE(run_until([&] { return factory_->revision() == 7; }));
  advance(20s - 1ms);
  EXPECT_FALSE(pending.is_over);
  advance(1ms);
  EXPECT_EQ(pending.error, "the sandbox did not start within start_timeout, 20s");
  EXPECT_TRUE(run_until([&] { return calls_to("destroy") == 1; }));
}

TEST_F(Factory, AResumableGuestNeedsAPluginThatCanResume) {
  start_backend("resumable");
  EXPECT_THAT(finished(create()).error, ::testing::HasSubstr("has no SANDHOST_EXTENSION_RESUME"));
}

TEST_F(Factory, ACancelReachesThePlugin) {
  start_backend();
  put_file("create.wait");
  PendingSandbox& pending = create();
  ASSERT_TRUE(run_until([&] { return calls_to("create") == 1; }));
  pending.scope.cancel("not wanted");
  EXPECT_EQ(finished(pending).error, "not wanted");
  EXPECT_TRUE(run_until([&] { return !runtime_->has_tasks(); }));
}

TEST_F(Factory, ASandboxThatIsMadeTooLateIsDestroyed) {
  start_backend("ok", "start_timeout: 20s");
  put_file("create.hang");
  const PendingSandbox& pending = create();
  ASSERT_TRUE(run_until([&] { return calls_to("create") == 1; }));
  advance(21s);
  ASSERT_TRUE(pending.is_over);
  remove_file("create.hang");
  EXPECT_TRUE(run_until([&] { return calls_to("destroy") == 1; }));
}

class HangingStart : public Factory, public ::testing::WithParamInterface<std::string> {};

TEST_P(HangingStart, FailsAtItsDeadlineAndDoesNotHoldUpTheClose) {
  start_backend("ok", "start_timeout: 20s");
  put_file("revision", "1");
  put_file(GetParam() + ".hang");
  const PendingSandbox& pending = create();
  ASSERT_TRUE(run_until([&] { return calls_to(GetParam()) == 1; }));
  advance(20s);
  EXPECT_FALSE(pending.is_over);
  advance(AsyncPlugin::kReplyGrace);
  EXPECT_EQ(pending.error, "the plugin 'faulty' did not answer within start_timeout, 20s");

  factory_.reset();
  advance(1min - 1ms);
  EXPECT_TRUE(runtime_->has_tasks());
  advance(1ms);
  EXPECT_TRUE(run_until([&] { return !runtime_->has_tasks(); }));
  EXPECT_EQ(calls_to("close"), 0);

  // The call returns only after the loop, the pool and the config's other owners have gone.
  requests_.clear();
  runtime_.reset();
  config_.reset();
  remove_file(GetParam() + ".hang");
  EXPECT_TRUE(comes_true([&] { return calls_to("close") == 1; }));
  EXPECT_EQ(calls_to("destroy"), calls_to("create"));
}

INSTANTIATE_TEST_SUITE_P(Calls, HangingStart,
                         ::testing::Values("open", "probe", "revision", "create"));

TEST_F(Factory, AHangingDestroyIsGivenUp) {
  start_backend("ok", "start_timeout: 20s");
  put_file("destroy.hang");
  finished(create()).sandbox.reset();
  ASSERT_TRUE(run_until([&] { return calls_to("destroy") == 1; }));
  advance(21s);
  EXPECT_THAT(logged(),
              ::testing::HasSubstr("may be left over: the plugin 'faulty' did not answer"));
  advance(1min);
  EXPECT_FALSE(runtime_->has_tasks());
}

TEST_F(Factory, AHangingCloseIsGivenUp) {
  start_backend("ok", "start_timeout: 20s");
  put_file("close.hang");
  finished(create()).sandbox.reset();
  factory_.reset();
  ASSERT_TRUE(run_until([&] { return calls_to("close") == 1; }));
  advance(1min);
  EXPECT_FALSE(runtime_->has_tasks());
  EXPECT_THAT(logged(), ::testing::HasSubstr("the plugin 'faulty' did not close within 1m"));
}

}  // namespace
}  // namespace sandhost::detail
