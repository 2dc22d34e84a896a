// Tests that whatever would end a Bash script ends only its cell, and a cell's own environment.
#include <vector>

#include "support/language_test.hpp"

namespace sandhost::testing {
namespace {

using BashCells = LanguageTest;

struct Ending {
  std::string code;
  int status;
  std::string out{};
};

void expect_only_the_cell_ends(const Session& session, const std::vector<Ending>& endings) {
  expect_output("", session.run(R"(
mkdir d; cd d; exec 3>>log; set -- p q; name=global; declare -A map=([k]=v); declare -n same=name
inside() { local name=local only; local -r fixed=1; eval "$1"; echo no; })"));
  int count = 0;
  for (const auto& [code, status, out] : endings) {
    const std::string number = std::to_string(++count);
    const Result result = session.run(("count=" + number + "\n").append(code) + "\necho no");
    EXPECT_EQ(result.exit_code, status) << code << to_json(result);
    EXPECT_EQ(result.out, out) << code;
    EXPECT_FALSE(result.state_lost) << code;
    const Result next = expect_output(number + " global v d p q\n", session.run(R"(
set +eu +o posix; trap - ERR; echo >&3; echo $count $same ${map[k]} ${PWD##*/} "$@" $fixed)"));
    EXPECT_THAT(next.warnings, ::testing::IsEmpty()) << code;
  }
}

TEST_F(BashCells, AFatalErrorEndsOnlyTheCell) {
  const Session session = open("bash");
  expect_only_the_cell_ends(session, {{"set -u; echo $missing", 1},
                                      {"set -euo pipefail; inside 'echo $only' >/dev/null", 1},
                                      {"trap 'echo bye' EXIT; : ${missing:?}", 1},
                                      {"set -e; source ./missing", 1},
                                      {"set -e; echo ${a b}", 1},
                                      {"set -e; readonly once=1; once=2", 1},
                                      {"set -o posix; . ./missing", 1},
                                      {"inside 'builtin exit 4'", 4}});
  expect_output("trap -- 'echo bye' EXIT\n", session.run("trap"));
  expect_contains(session.run("set -u; echo $missing").err, "missing: unbound variable");
  expect_output("still on\n", session.run("[[ -o nounset ]] && echo still on"));
}

TEST_F(BashCells, ExecTrapsAndSignalsEndOnlyTheCell) {
  const Session session = open("bash");
  expect_output("", session.run("sleep 600 &"));
  expect_only_the_cell_ends(session,
                            {{"exec echo last", 0, "last\n"},
                             {R"(inside "exec sh -c 'exit 5'")", 5},
                             {"exec 7missing", 127},
                             {"set -e; trap 'echo failed $?' ERR; (exit 6)", 6, "failed 6\n"},
                             {"kill $$", 143},
                             {"trap : HUP; trap - HUP; kill -HUP $$", 129}});
  expect_interruptible(session, "trap : INT; echo up; while :; do :; done");
  expect_output("143\n", session.run("kill %1; wait $!; echo $?"));
}

TEST_F(BashCells, ARestartNamesTheJobsThatTheShellForgets) {
  const Session session = open("bash");
  const Result failed = session.run("sleep 600 & job=$!; printf $job; set -u; : $missing");
  expect_contains(warned(failed), ": " + failed.out);
  expect_output("", session.run("kill $job"));
}

TEST_F(BashCells, RedirectedOutputComesBackInTheNextCell) {
  const Session session = open("bash");
  expect_output("", session.run("exec >log 2>&1 3>other; echo hidden"));
  expect_output("", session.run("exec >&- 2>&-"));
  const Result next = expect_output("hidden\n", session.run("cat log; echo seen >&2; echo >&3"));
  EXPECT_EQ(next.err, "seen\n");
}

TEST_F(BashCells, TheCodesOwnTrapsWork) {
  const Session session = open("bash");
  expect_output("in\nreturned 1\nout\nsub\n", session.run(R"(
f() { trap 'echo returned $?; trap - RETURN' RETURN; echo in; false; }; f
(trap 'echo sub' EXIT; echo out); trap 'echo failed' ERR)"));
  session.sleep();
  EXPECT_EQ(session.run("set -e; false; echo no").out, "failed\n");
}

TEST_F(BashCells, ACellsEnvironmentTakesEffectAndEndsWithIt) {
  const Session session = open("bash");
  expect_output("", session.run("list=(a b); text=é; ls >/dev/null"));
  const std::string probe = R"(
printf '%(%H)T ' 0; echo ${#text} ${list[*]} $(printenv list); [[ ~ == /else ]] && echo moved
type ls &>/dev/null || echo no ls)";
  const Dictionary env{{"TZ", "JST-9"}, {"LC_ALL", "C"}, {"HOME", "/else"}, {"list", "c"}};
  expect_output("09 2 c c\nmoved\n", session.run(Request{.code = probe, .env = env}));
  expect_status(Status::error, session.run(Request{.code = "ls", .env = {{"PATH", "/missing"}}}));
  expect_status(Status::error, session.run(Request{.code = ": ${missing:?}", .env = env}));
  expect_output("00 1 a b\n", session.run(probe));

  session.write_file("start.sh", "echo started");
  const Result child = expect_output(
      "started\n", session.run(Request{.code = "bash -c :", .env = {{"BASH_ENV", "start.sh"}}}));
  expect_contains(warned(child), "BASH_ENV");
}

}  // namespace
}  // namespace sandhost::testing
