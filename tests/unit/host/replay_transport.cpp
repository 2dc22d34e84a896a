// Tests the transport for backends that take each request whole, with a fake guest.
#include "faulty_backend.hpp"

namespace sandhost::detail {
namespace {

using Replay = FaultyBackendTest;

ErrorCode code_of(const Result& result) {
  return result.error ? result.error->code : ErrorCode::other;
}

TEST_F(Replay, ARunNeedsNoPoolAndNoFrameFromTheHost) {
  HostOptions warm = options("replay ok");
  warm.warm = true;
  const Host host(warm);
  EXPECT_EQ(host.run("").out, "fake");
  EXPECT_EQ(calls_to("create"), 1);
}

TEST_F(Replay, SessionsAndLongRequestsAreRefused) {
  const Host host(options("replay ok"));
  EXPECT_EQ(code_of(host.run(OpenSession{})), ErrorCode::refused);
  EXPECT_EQ(code_of(host.run(std::string(5000, '#'))), ErrorCode::refused);
  EXPECT_EQ(calls_to("create"), 0);
}

TEST_F(Replay, ASandboxThatFailsEarlyMayHaveRunTheCode) {
  const Host host(options("replay crash ok"));
  EXPECT_EQ(host.run("").status, Status::lost);
  // The fake guest hangs up when it is sent a file.
  EXPECT_EQ(host.run(Request{.files = {{"f", "x"}}}).status, Status::lost);
  EXPECT_EQ(calls_to("create"), 2);
}

TEST_F(Replay, ACancelDestroysTheSandbox) {
  const Host host(options("replay deaf"));
  Operation run = host.start(Request{});
  ASSERT_TRUE(comes_true([&] { return logged().find("got code") != std::string::npos; }));
  run.cancel();
  EXPECT_EQ(run.wait().status, Status::cancelled);
  EXPECT_TRUE(comes_true([&] { return calls_to("destroy") == 1; }));
}

TEST_F(Replay, InputThatIsStillOpenIsReported) {
  const Host host(options("replay ok"));
  EXPECT_THAT(host.start(Request{}, {.input = true}).wait().warnings,
              ::testing::ElementsAre(::testing::HasSubstr("the code saw it as empty")));
}

}  // namespace
}  // namespace sandhost::detail
