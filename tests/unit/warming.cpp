// Tests that a pool can be warmed for a language other than the default, with a real guest.
#include "support/fixture.hpp"

namespace sandhost::testing {
namespace {

using Warming = HostTest;

TEST_F(Warming, APooledSandboxHasTheWarmLanguagesInterpreterWaiting) {
  configure("warm_language: bash");
  ASSERT_TRUE(eventually([&] { return host().load().pools.at(0).ready > 0; })) << log();
  const Session session = host().open_session({.language = "bash"});
  const Command find_interpreters{
      .arguments = {"sh", "-c", "grep -lx -e bash -e 'python.*' /proc/*/comm | cut -d/ -f3"}};
  const std::string waiting = expect_status(Status::ok, session.run(find_interpreters)).out;
  expect_output(waiting, session.run("echo $$"));

  expect_output("script\n", run(Request{.code = "echo script", .language = "bash"}));
  expect_output("2\n", run("print(1 + 1)"));
}

}  // namespace
}  // namespace sandhost::testing
