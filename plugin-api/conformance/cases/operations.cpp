// Tests a session's operations: files, archives, commands, terminals and ports.
#include <netinet/in.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include <sandhost/fd.hpp>

#include <csignal>

#include "support/fixture.hpp"

namespace sandhost::testing {
namespace {

using Operations = SessionTest;

Command shell(std::string script) {
  return {.arguments = {"sh", "-c", std::move(script)}};
}

// Returns a tar archive built by Python's tarfile. `additions` is Python code that adds the members
// by calling `add(name, kind, link, size)`.
std::string make_archive(const Host& host, const std::string& additions) {
  const Session maker = host.open_session();
  expect_output("", maker.run(R"(
import io, tarfile
def add(name, kind=tarfile.REGTYPE, link="", size=0):
    member = tarfile.TarInfo(name); member.type, member.linkname, member.size = kind, link, size
    archive.addfile(member, io.BytesIO(bytes(size)))
with tarfile.open("made.tar", "w") as archive: )" +
                              additions));
  return maker.read_file("made.tar");
}

TEST_F(Operations, FilesAreWrittenReadAndListed) {
  const Session session = host().open_session();
  const std::string bytes("\0\xFF", 2);
  session.write_file("a/b/c.bin", bytes);
  EXPECT_EQ(session.read_file(session.workspace() + "/a/b/c.bin"), bytes);
  EXPECT_EQ(session.list_files().size(), 1U);
  const std::vector<Entry> all = session.list_files("a", true);
  ASSERT_EQ(all.size(), 2U);
  EXPECT_EQ(all[0].kind, Entry::Kind::directory);
  EXPECT_EQ(all[1].path + std::to_string(all[1].size), "b/c.bin2");
  expect_failure(Status::error, "NotFound", "nope", session.run(ReadFile{.path = "nope"}));
  expect_failure(Status::error, "IsADirectory", "", session.run(WriteFile{.path = "a"}));
  expect_output("", session.run(shell("mkfifo fifo")));
  expect_failure(Status::error, "IoError", "regular", session.run(ReadFile{.path = "fifo"}));
}

TEST_F(Operations, FilesStreamAndASlowReaderDelaysNobody) {
  const Session session = host().open_session();
  Operation writing = session.start(WriteFile{.path = "big"}, {.input = true});
  for (char i = 0; i < 30; ++i) writing.write(std::string(1 << 20, i));
  writing.close_input();
  expect_status(Status::ok, writing.wait());

  Operation reading = session.start(ReadFile{.path = "big"}, {.output = true});
  expect_output("1\n", session.run("print(1)"));
  EXPECT_FALSE(reading.wait_for(Operation::Event::finished, 100ms)) << "nothing holds it back";
  std::string content;
  while (const auto chunk = reading.read()) content += chunk->data;
  ASSERT_EQ(content.size(), 30U << 20);
  EXPECT_EQ(content.find(char{29}), 29U << 20);
}

TEST_F(Operations, AnAbandonedWriteChangesNothing) {
  const Session session = host().open_session();
  session.write_file("f", "old");
  Operation writing = session.start(WriteFile{.path = "f", .content = "new"}, {.input = true});
  writing.write(std::string(3 << 20, 'x'));
  writing.cancel();
  expect_status(Status::cancelled, writing.wait());
  EXPECT_EQ(session.read_file("f"), "old");
  EXPECT_EQ(session.list_files().size(), 1U);
}

TEST_F(Operations, AWorkspaceIsSavedAndRestored) {
  const Session first = host().open_session();
  expect_output("", first.run(shell("echo 1 >a; ln a hard; mkfifo fifo; mkdir -p empty ro; echo 2 "
                                    ">ro/$(printf %0150d 7); chmod 555 ro;"
                                    "python3 -m venv --without-pip venv; python3 -c 'import os; "
                                    "os.mknod(\"socket\", 0o140644)'")));
  const Result saved = expect_status(Status::ok, first.run(SaveWorkspace{}));
  expect_contains(to_json(saved, Bytes::omit), "'socket' was not saved");

  const Session second = host().open_session();
  expect_status(Status::ok, second.run(RestoreWorkspace{.archive = saved.out}));
  expect_output(
      "2\n555\nTrue\n",
      second.run(shell("[ a -ef hard -a -p fifo -a -d empty ] && cat ro/*; stat -c %a ro;"
                       "venv/bin/python -c 'import sys; print(sys.prefix.endswith(\"venv\"))'")));
  expect_output("True\n",
                second.run(Request{.code = "import sys, tarfile; print('hard' in [m.name for m in "
                                           "tarfile.open(fileobj=sys.stdin.buffer, mode='r|')])",
                                   .input = saved.out}));
}

TEST_F(Operations, WritesSurviveEveryResume) {
  std::string archive = host().open_session().run(SaveWorkspace{}).out;
  std::string lines;
  for (int i = 0; i < 3; ++i) {
    const Session session = host().open_session();
    expect_status(Status::ok, session.run(RestoreWorkspace{.archive = archive}));
    lines = session.run(shell("echo line >>log; cat log")).out;
    archive = session.run(SaveWorkspace{}).out;
  }
  EXPECT_EQ(lines, "line\nline\nline\n");
}

TEST_F(Operations, ARestoreStaysInsideTheWorkspaceAndItsLimit) {
  const Session session = host().open_session({.limits = where_enforced({.disk = 1 << 20})});
  const auto restore = [&](const std::string& archive) {
    return session.run(RestoreWorkspace{.archive = archive});
  };
  for (const char* additions :
       {"add('../x')", "add('/tmp/x')", "add('l', tarfile.SYMTYPE, '..'); add('l/x')",
        "add('h', tarfile.LNKTYPE, '/etc/passwd')"}) {
    expect_failure(Status::error, "OutsideWorkspace", "", restore(make_archive(host(), additions)));
  }
  const std::string large = make_archive(host(), "add('big', size=2 << 20)");
  if (enforces("disk")) expect_failure(Status::error, "DiskFull", "", restore(large));
  expect_failure(Status::error, "BadArchive", "",
                 restore(make_archive(host(), "add('cut', size=9000)").substr(0, 5000)));
  expect_failure(Status::error, "BadArchive", "", restore(std::string(2048, 'x')));
  expect_output("l\n", session.run(shell("ls -A")));
  expect_output("", session.run(shell("mkdir d ~/d; ln -s ~/d d/out; chmod 555 d; chmod 755 ~/d")));
  expect_status(Status::error, restore(make_archive(host(), "add('d/out', tarfile.DIRTYPE)")));
  expect_output("755\n", session.run(shell("stat -c %a ~/d")));
}

TEST_F(Operations, Commands) {
  const Session session = host().open_session();
  session.write_file("d/f", "");
  expect_output("$HOME; 'x'", session.run(Command{.arguments = {"printf", "%s", "$HOME; 'x'"}}));
  expect_output("inf\nv\n", session.run(Command{.arguments = {"sh", "-c", "cat; ls; echo $V"},
                                                .folder = "d",
                                                .env = {{"V", "v"}},
                                                .input = "in"}));
  EXPECT_EQ(expect_status(Status::error, session.run(shell("exit 7"))).exit_code, 7);
  expect_failure(Status::error, "NotFound", "nope", session.run(Command{.arguments = {"nope"}}));
  expect_status(Status::timeout, session.run(Command{.arguments = {"sh", "-c", "sleep 609; true"},
                                                     .timeout = 200ms}));
  EXPECT_TRUE(eventually([] { return processes_with("sleep 609").empty(); }));
}

TEST_F(Operations, ABackgroundProcessOutlivesRunsAndTakesSignals) {
  configure("timeout: 300ms");
  const Session session = host().open_session();
  Operation process = session.start(Command{.arguments = {"cat"}, .background = true},
                                    {.input = true, .output = true});
  expect_status(Status::timeout, session.run("while True: pass"));
  process.write("still here");
  read_until(process, "still here");
  process.signal(SIGTERM);
  EXPECT_EQ(process.wait().exit_code, 128 + SIGTERM);
}

TEST_F(Operations, ATerminalTakesInputResizesAndInterrupts) {
  SKIP_WITHOUT("terminal");
  const Session session = host().open_session();
  Operation terminal = session.start(
      Command{.arguments = {"sh"}, .env = {{"PS1", "ready>"}}, .terminal = TerminalSize{100, 30}},
      {.input = true, .output = true});
  terminal.write("stty size\n");
  read_until(terminal, "30 100");
  terminal.resize({120, 40});
  terminal.write("sh -c 'stty size; exec sleep 600'\n");
  read_until(terminal, "40 120");
  terminal.write("\x03");
  read_until(terminal, "ready>");
  terminal.write("\nexit 5\n");  // Some kernels leave the ^C in the line.
  ASSERT_TRUE(terminal.wait_for(Operation::Event::finished, 60s));
  EXPECT_EQ(terminal.wait().exit_code, 5);
}

TEST_F(Operations, APortInsideIsReachedFromTheHost) {
  SKIP_WITHOUT("loopback");
  const Session session = host().open_session();
  expect_failure(Status::error, "ConnectionRefused", "8000", session.run(Connect{.port = 8000}));
  session.write_file("page", std::string(5 << 20, 'x') + "end");
  Operation server = session.start(
      Command{.arguments = {"python3", "-um", "http.server", "8000"}, .background = true},
      {.output = true});
  read_until(server, "Serving");
  const std::string request = "GET /page HTTP/1.0\r\n\r\n";
  Operation connection = session.start(Connect{.port = 8000});
  connection.write(request);
  read_until(connection, "200 OK");

  const plugin::Fd client(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const sockaddr_in address{
      AF_INET, htons(session.run(ForwardPort{.port = 8000}).port), {htonl(INADDR_LOOPBACK)}};
  ASSERT_EQ(::connect(client.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address),
            0);
  ASSERT_GT(::write(client.get(), request.data(), request.size()), 0);
  std::string answer(6 << 20, '\0');
  answer.resize(
      static_cast<size_t>(::recv(client.get(), answer.data(), answer.size(), MSG_WAITALL)));
  EXPECT_TRUE(answer.size() > (5 << 20) && answer.ends_with("xend"));
}

TEST_F(Operations, AForwardedPortServesOnlyTheHostsOwnUser) {
  SKIP_WITHOUT("loopback");
  const Session session = host().open_session();
  Operation server = session.start(Command{.arguments = {"python3", "-uc", R"(
import socket
server = socket.create_server(("127.0.0.1", 8000))
print("listening")
while True:
    with server.accept()[0] as client: client.sendall(b"secret"))"},
                                           .background = true},
                                   {.output = true});
  read_until(server, "listening");
  const sockaddr_in address{
      AF_INET, htons(session.run(ForwardPort{.port = 8000}).port), {htonl(INADDR_LOOPBACK)}};
  const auto answer_to = [&](const plugin::Fd& client) {
    std::string answer(6, '\0');
    const bool is_connected =
        ::connect(client.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
    const ssize_t count =
        is_connected ? ::recv(client.get(), answer.data(), answer.size(), MSG_WAITALL) : 0;
    return answer.substr(0, std::max<ssize_t>(count, 0));
  };
  const plugin::Fd own(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  EXPECT_EQ(answer_to(own), "secret");

  // A socket belongs to the fsuid of the thread that creates it. Only root can change its fsuid, so
  // the last check is made only when the tests run as root.
  constexpr int kOtherUid = 65534;
  const int was_dumpable = ::prctl(PR_GET_DUMPABLE);
  ::setfsuid(kOtherUid);
  const plugin::Fd other_user(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const bool has_changed = ::setfsuid(::geteuid()) == kOtherUid && ::geteuid() != kOtherUid;
  ::prctl(PR_SET_DUMPABLE, was_dumpable);
  if (has_changed) {
    EXPECT_EQ(answer_to(other_user), "");
  }
}

}  // namespace
}  // namespace sandhost::testing
