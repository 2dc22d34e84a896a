// Tests what a server of one's own needs to give each user a session and stream its output.
#include <random>

#include "support/fixture.hpp"

namespace sandhost::testing {
namespace {

using NamedSessions = HostTest;

constexpr const char* kCount = "n = globals().get('n', 0) + 1; print(n)";

TEST_F(NamedSessions, CellsThatComeAtOnceShareOneSessionInOrder) {
  const Host& own = configure({});
  std::vector<Operation> cells;
  cells.reserve(8);
  for (int i = 0; i < 8; ++i)
    cells.push_back(own.named_session("s").start(Request{.code = kCount}));
  for (int i = 0; i < 8; ++i) {
    expect_output(std::to_string(i + 1) + "\n", cells[i].wait());
    EXPECT_FALSE(cells[i].wait().state_lost);
  }
  EXPECT_EQ(own.load().sessions, 1U);
}

TEST_F(NamedSessions, OneCellReportsThatItsSessionWasReplaced) {
  const Session session = configure({}).named_session("s");
  Operation last = session.start(Request{.code = kCount, .closes_session = true});
  Operation first = session.start(Request{.code = kCount});
  Operation second = session.start(Request{.code = kCount});
  expect_output("1\n", last.wait());
  EXPECT_EQ(first.wait().out, "1\n");
  EXPECT_TRUE(first.wait().state_lost);
  expect_contains(first.wait().warnings.at(0), "has ended (SessionClosed)");
  expect_output("2\n", second.wait());
  EXPECT_FALSE(second.wait().state_lost);
}

TEST_F(NamedSessions, CancellingTheCellThatOpensOneSparesTheNext) {
  const Host& own = configure({}, {}, false);
  for (int delay = 0; delay < 6; ++delay) {
    const Session session = own.named_session(std::to_string(delay));
    Operation opener = session.start(Request{});
    Operation next = session.start(Request{.code = "print(1)"});
    opener.wait_for(Operation::Event::finished, delay * delay * 1ms);
    opener.cancel();
    EXPECT_EQ(next.wait().out, "1\n") << to_json(next.wait());
  }
}

TEST_F(NamedSessions, NoClientHasTheOwnersEmptyName) {
  const Session session = host().open_session();
  EXPECT_THROW(host().remove_client(""), Error);
  EXPECT_THROW(host().update_client(nullptr), Error);
  EXPECT_THROW(host().named_session(""), Error);
  expect_output("1\n", session.run("print(1)"));
}

TEST_F(NamedSessions, WholeCharactersAreNeverSplitAndNoByteIsLost) {
  std::mt19937 random(1);  // NOLINT(cert-msc51-cpp)
  const std::array<std::string, 4> characters{"a", "\u00e9", "\u20ac", "\U0001F600"};
  const Session session = host().open_session();
  Operation echo = session.start(Command{.arguments = {"cat"}},
                                 {.input = true, .output = true, .whole_characters = true});
  std::string unsent;
  for (int round = 0; round < 200; ++round) {
    // Each write ends with the start of a character, or with none of it.
    const std::string& next = characters.at(random() % 4);
    const size_t cut = random() % next.size();
    echo.write(unsent + "." + next.substr(0, cut));
    const std::string chunk = echo.read().value().data;
    ASSERT_EQ(chunk, to_utf8(chunk));
    ASSERT_TRUE(chunk.ends_with('.'));
    unsent = next.substr(cut);
  }
  echo.write(unsent + ".\xE2\x82");
  echo.close_input();
  std::string rest;
  while (const auto chunk = echo.read()) rest += chunk->data;
  EXPECT_TRUE(rest.ends_with(".\xE2\x82"));
}

}  // namespace
}  // namespace sandhost::testing
