// Tests that a command can name the files that it has changed.
#include <chrono>

#include "support/fixture.hpp"

namespace sandhost::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::SizeIs;
using ::testing::UnorderedElementsAre;

Command listing_command(const std::string& script) {
  return {.arguments = {"sh", "-c", script}, .lists_changes = true};
}

auto is_written_file(const std::string& path, uint64_t size) {
  return AllOf(::testing::Field(&Entry::path, path), ::testing::Field(&Entry::size, size));
}

using CommandChanges = SessionTest;

TEST_F(CommandChanges, AreNamedOnlyIfAskedFor) {
  const Session session = host().open_session();
  const Result silent =
      session.run(Command{.arguments = {"sh", "-c", "touch kept edited removed"}});
  EXPECT_THAT(silent.entries, IsEmpty());

  Command command = listing_command(
      "cat >edited; rm removed; mkdir d node_modules; echo >d/new; touch node_modules/x; exit 3");
  command.input = "abc";
  const Result result = session.run(command);
  EXPECT_EQ(result.exit_code, 3);
  EXPECT_THAT(result.entries,
              UnorderedElementsAre(is_written_file("edited", 3), is_written_file("d/new", 1)));
  EXPECT_THAT(result.deleted, ElementsAre("removed"));
  EXPECT_THAT(result.files, IsEmpty());
}

TEST_F(CommandChanges, AreNamedAfterACancellation) {
  const Session session = host().open_session();
  Operation running =
      session.start(listing_command("touch made; echo; sleep 600"), {.output = true});
  ASSERT_TRUE(running.read());
  running.cancel();
  const Result& result = running.wait();
  EXPECT_EQ(result.status, Status::cancelled);
  EXPECT_THAT(result.entries, ElementsAre(is_written_file("made", 0)));
}

TEST_F(CommandChanges, SlowListingStopsAtItsLimitWithAWarning) {
  Command command = listing_command("seq 10050 | xargs touch");
  command.timeout = std::chrono::minutes(5);
  const Session session = host().open_session();
  const Result result = session.run(command);
  EXPECT_THAT(result.entries, SizeIs(10000));
  EXPECT_THAT(result.warnings, ElementsAre("only the first 10000 changed files are listed"));
}

TEST_F(CommandChanges, AMissingProgramIsStillAnError) {
  const Session session = host().open_session();
  const Result result = session.run(Command{.arguments = {"/no/such"}, .lists_changes = true});
  EXPECT_EQ(result.error.value_or(Failure{}).code, ErrorCode::not_found);
}

}  // namespace
}  // namespace sandhost::testing
