// Tests the calls that describe, make, move, remove and watch files, and how far any file call
// reaches.
#include "support/fixture.hpp"

namespace sandhost::testing {
namespace {

class FileCalls : public SessionTest {
 protected:
  void open() {
    session_.emplace(host().open_session());
    home_ = output_of("echo -n $HOME");
  }
  void TearDown() override {
    session_.reset();
    SessionTest::TearDown();
  }

  Result call(Action action) { return session_->run(std::move(action)); }
  std::string output_of(std::string script) {
    return expect_status(Status::ok, call(Command{.arguments = {"sh", "-c", std::move(script)}}))
        .out;
  }
  void expect_error(const char* name, Action action, int line = __builtin_LINE()) {
    expect_failure(Status::error, name, "", call(std::move(action)), __FILE__, line);
  }

  std::optional<Session> session_;
  std::string home_;
};

TEST_F(FileCalls, DescribeMakeMoveAndRemove) {
  open();
  expect_status(Status::ok, call(MakeDir{.path = "a/b", .mode = 0700}));
  expect_status(Status::ok, call(MakeDir{.path = "a/b"}));
  output_of("echo 12 >a/b/f; ln -s a link");
  const Entry folder = call(Stat{.path = "link/b"}).entries.at(0);
  EXPECT_TRUE(folder.path == "link/b" && folder.kind == Entry::Kind::directory &&
              folder.mode == 0700);
  EXPECT_EQ(call(Stat{.path = "link"}).entries.at(0).kind, Entry::Kind::symlink);
  expect_error("NotFound", Stat{.path = "nope"});
  expect_error("AlreadyExists", MakeDir{.path = "a/b/f"});
  expect_error("NotFound", Move{.path = "nope", .destination = "new/x"});

  expect_status(Status::ok, call(Move{.path = "a/b", .destination = "c/d"}));
  EXPECT_EQ(call(Stat{.path = "c/d/f"}).entries.at(0).size, 3U);
  expect_error("DirectoryNotEmpty", Remove{.path = "c"});
  expect_error("IoError", Remove{.path = ".", .recursive = true});
  expect_status(Status::ok, call(Remove{.path = "link", .recursive = true}));
  expect_status(Status::ok, call(Remove{.path = "c", .recursive = true}));
  EXPECT_EQ(output_of("ls"), "a\n");
}

TEST_F(FileCalls, AnAbsolutePathReachesWhatTheCodeCan) {
  open();
  session_->write_file(home_ + "/d/in", "in");
  EXPECT_EQ(output_of("cd ~/d; cat in; chmod 750 in; ln -s in link; mkdir -m 700 empty"), "in");
  EXPECT_EQ(session_->read_file(home_ + "/d/link"), "in");
  EXPECT_EQ(session_->list_files(home_ + "/d").size(), 3U);
  EXPECT_FALSE(session_->read_file("/usr/bin/env").empty());
  expect_output("in", call(Command{.arguments = {"cat", "in"}, .folder = home_ + "/d"}));
  expect_error("OutsideWorkspace", Command{.arguments = {"true"}, .folder = "/proc"});
  expect_error("PermissionDenied", WriteFile{.path = "/usr/x"});
  expect_error("PermissionDenied", MakeDir{.path = "/usr/x"});
  expect_error("PermissionDenied", Remove{.path = "/usr/bin/env"});

  expect_status(Status::ok, call(Move{.path = home_ + "/d", .destination = "moved"}));
  EXPECT_EQ(output_of("[ ! -e ~/d ] && ls -A . && cd moved && stat -c %a empty in && cat link"),
            "moved\n700\n750\nin");
}

TEST_F(FileCalls, AReadOnlyFileIsReplacedOnlyWithAMode) {
  open();
  output_of("echo old >f; chmod 444 f");
  expect_error("PermissionDenied", WriteFile{.path = "f", .content = "new"});
  EXPECT_EQ(session_->read_file("f"), "old\n");
  expect_status(Status::ok, call(WriteFile{.path = "f", .content = "new", .mode = 0400}));
  EXPECT_EQ(session_->read_file("f"), "new");
  expect_output("input", session_->run(Request{
                             .code = "cat f", .language = "bash", .files = {{"f", "input"}}}));
}

TEST_F(FileCalls, NoPathReachesProcOrDev) {
  open();
  output_of("ln -s /proc/self ~/self; ln -s /dev ~/devices");
  for (const std::string& path :
       std::vector<std::string>{"/proc/self/environ", "/dev/zero", "/../proc/1/fd/0",
                                home_ + "/self/environ", home_ + "/devices/shm/x"}) {
    expect_error("OutsideWorkspace", ReadFile{.path = path});
    expect_error("OutsideWorkspace", WriteFile{.path = path});
    expect_error("OutsideWorkspace", Stat{.path = path});
    expect_error("OutsideWorkspace", Remove{.path = path});
  }
  expect_failure(Status::error, "OutsideWorkspace", "",
                 session_->start(Watch{.path = "/proc"}, {.output = true}).wait());
}

TEST_F(FileCalls, AWatchReportsEachChange) {
  open();
  output_of("mkdir d ~/d; touch d/old");
  Operation inside = session_->start(Watch{.path = "d"}, {.output = true});
  Operation outside = session_->start(Watch{.path = home_ + "/d"}, {.output = true});
  read_until(inside, R"("change":"started")");
  read_until(outside, R"("change":"started")");
  output_of("touch unwatched ~/d/'\"'; echo 1 >d/old");
  EXPECT_EQ(read_until(inside, "\n"), R"({"path":"old","change":"modified","kind":"file"})"
                                      "\n");
  read_until(outside, R"({"path":"\u0022","change":"created","kind":"file"})");
  output_of("rm d/old");
  read_until(inside, R"({"path":"old","change":"deleted","kind":"file"})");
  inside.cancel();
  expect_status(Status::cancelled, inside.wait());
}

}  // namespace
}  // namespace sandhost::testing
