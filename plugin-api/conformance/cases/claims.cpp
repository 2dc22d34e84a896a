// Tests that a backend does what it claims, and that a request for anything it does not claim is
// refused with an error that names the missing feature.
#include <sandhost/plugin.h>

#include "support/fixture.hpp"

namespace sandhost::testing {
namespace {

class Claims : public HostTest {
 protected:
  void configure_policy(const std::string& sections) {
    configure("policy: " + scratch().write("policy.yaml", "version: 1\n" + sections), {}, false);
  }
};

TEST_F(Claims, EveryNameIsKnown) {
  using ::testing::AnyOf;
  EXPECT_THAT(
      backend_report().abilities,
      ::testing::IsSubsetOf(
          {SANDHOST_ABILITY_SESSIONS, SANDHOST_ABILITY_LIVE_INPUT, SANDHOST_ABILITY_RESUMABLE,
           SANDHOST_ABILITY_LOOPBACK, SANDHOST_ABILITY_TERMINAL, SANDHOST_ABILITY_OWN_ROOT,
           SANDHOST_ABILITY_OWN_PIDS, SANDHOST_ABILITY_HIDDEN_GUEST, SANDHOST_ABILITY_NATIVE_POLICY,
           SANDHOST_ABILITY_HOST_CPUS, SANDHOST_ABILITY_OWN_SIZE, SANDHOST_ABILITY_OWN_SIZE_FILES,
           SANDHOST_ABILITY_MNT_DATA}));
  EXPECT_THAT(
      backend_report().limits,
      ::testing::Each(::testing::Key(AnyOf("memory", "cpus", "processes", "disk", "gpus"))));
}

TEST_F(Claims, ALimitThatIsNotClaimedIsRefused) {
  const std::map<std::string, Limits> asked{{"memory", {.memory = 256 << 20}},
                                            {"cpus", {.cpus = 1}},
                                            {"processes", {.processes = 64}},
                                            {"disk", {.disk = 8 << 20}}};
  if (std::ranges::all_of(asked, [](const auto& each) { return enforces(each.first); })) {
    GTEST_SKIP() << "it claims them all";
  }
  for (const auto& [name, limits] : asked) {
    if (enforces(name)) continue;
    expect_failure(Status::rejected, "Refused", name, run(Request{.limits = limits}));
  }
}

TEST_F(Claims, AnOwnRootHasNoHostPaths) {
  SKIP_WITHOUT(SANDHOST_ABILITY_OWN_ROOT);
  configure({}, {}, false);
  const std::string mark = "/tmp/" + scratch().path().filename().string() + "-mark";
  expect_output("False\n",
                run(Request{.code = "import os; print(os.path.exists(os.environ['PLACE'])); "
                                    "open(os.environ['MARK'], 'w').close()",
                            .env = {{"PLACE", scratch().path()}, {"MARK", mark}}}));
  EXPECT_FALSE(std::filesystem::remove(mark)) << "the sandbox wrote to the host's /tmp";
}

// A policy that the engine enforces also restricts the guest, which may need /proc to measure
// memory.
TEST_F(Claims, MemoryHoldsOrIsRefusedUnderAPolicyThatHidesProc) {
  SKIP_WITHOUT(SANDHOST_ABILITY_NATIVE_POLICY);
  configure_policy(
      "filesystem_policy: {include_workdir: true, read_only: [/usr, /lib, /etc, /dev/urandom], "
      "read_write: [/tmp, /dev/null]}");
  const Result result =
      run(Request{.code = "import time; held = b'x' * (200 << 20); time.sleep(20)",
                  .limits = {.memory = 100 << 20}});
  if (result.status != Status::out_of_memory)
    expect_failure(Status::rejected, "Refused", "memory", result);
}

TEST_F(Claims, NetworkRulesHoldOrAreRefused) {
  if (has(SANDHOST_ABILITY_NATIVE_POLICY)) GTEST_SKIP() << "its engine enforces policies";
  configure_policy(
      "network_policies: {it: {endpoints: [{host: allowed.example.test, port: 80}], binaries: "
      "[path: /**]}}");
  const Result result =
      run("import urllib.request; urllib.request.urlopen('http://denied.example.test/')");
  if (!has(SANDHOST_ABILITY_LIVE_INPUT) || !has(SANDHOST_ABILITY_LOOPBACK) ||
      !has(SANDHOST_ABILITY_OWN_ROOT)) {
    expect_failure(Status::rejected, "Refused", "network_policies", result);
    return;
  }
  expect_failure(Status::error, "HTTPError", "403", result);
  ASSERT_EQ(result.denials.size(), 1U);
  EXPECT_EQ(result.denials[0].host, "denied.example.test");
}

}  // namespace
}  // namespace sandhost::testing
