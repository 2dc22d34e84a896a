// Tests that a pool can be warmed for a language other than the default, with a real guest.
#include "support/fixture.hpp"

namespace sandhost::testing {
namespace {

using Warming = HostTest;

TEST_F(Warming, APooledSandboxHasTheWarmLanguagesInterpreterWaiting) {
  configure("warm_language: bash");
  ASSERT_TRUE(eventually([&] { return host().load().pools.at(0).ready > 0; })) << log();
  // Only a shell that was held has the hook in its first environment.
  expect_output("1\n",
                run(Request{.code = "grep -ac BASH_ENV /proc/$$/envi*", .language = "bash"}));

  expect_output("cell\n", host().open_session({.language = "bash"}).run("echo cell"));
  expect_output("2\n", run("print(1 + 1)"));
}

}  // namespace
}  // namespace sandhost::testing
