// Tests the guest on its own, with no host or backend.
#include <csignal>
#include <filesystem>
#include <optional>
#include <string>

#include <sandhost/guest.h>

#include "protocol/protocol.hpp"
#include "script_drivers.hpp"
#include "support/fixture.hpp"

namespace sandhost::testing {
namespace {

using protocol::Type;

// Runs the guest in the folder of a file of frames. The frames are its input, which stays open.
constexpr const char* kExecGuest = R"(
guest, frames = sys.argv[1:]
os.chdir(os.path.dirname(frames))
stream, host = os.pipe()
os.write(host, open(frames, "rb").read())
os.dup2(os.open(f"/proc/self/fd/{stream}", os.O_RDWR), 0)
os.execv(guest, [guest, *flags]))";

// Has the guest adopt a forked interpreter that is already dead.
constexpr const char* kAdoptDeadFork = R"(
fork = os.fork() or os._exit(1)
os.waitid(os.P_PID, fork, os.WEXITED | os.WNOWAIT)
for fd in range(3, 7):
    os.dup2(os.open(os.devnull, os.O_RDWR), fd)
    os.set_inheritable(fd, True)
flags = ["--adopt", str(fork)])";

std::filesystem::path guest() {
  return build_tree() / "lib/sandhost/sandhost-guest";
}

protocol::Language python_language() {
  return {"python", {"/usr/bin/python3"}, "main.py", protocol::Driver::python};
}

protocol::Language bash_language() {
  return {.name = "bash",
          .command = {"/bin/bash", "{file}"},
          .file = "main.sh",
          .driver = protocol::Driver::bash,
          .driver_source = protocol::SharedText(kBashDriver)};
}

struct GuestReply {
  std::string output;
  protocol::Outcome outcome;
};

// Returns the reply on `channel`, or nothing if that job has not ended yet.
std::optional<GuestReply> reply_in(const std::string& stream, uint32_t channel) {
  protocol::Buffer frames;
  frames.append(stream.substr(std::min(stream.size(), protocol::kGreeting.size())));
  std::string output;
  while (const auto frame = frames.take_frame()) {
    if (frame->channel != channel) continue;
    if (frame->type == Type::out) output += frame->payload;
    if (frame->type == Type::end)
      return GuestReply{output, protocol::decode<protocol::Outcome>(frame->payload)};
  }
  return std::nullopt;
}

// Queues jobs for a guest, and then runs the guest until the last of them has ended.
class GuestJobs {
 public:
  GuestJobs& add(Type type, const auto& message) {
    frames_.append_frame(++last_channel_, type, protocol::encode(message));
    return *this;
  }

  // Returns the last job's reply. `set_up` is Python code that sets the guest's `flags`.
  GuestReply run(const std::string& set_up = "flags = []") const {
    const ScratchFolder scratch;
    const std::string input = scratch.write("work/frames", std::string(frames_.bytes()));
    const std::string stream = scratch.path() / "stream";
    const std::string code = "import os, sys\n" + set_up + kExecGuest;
    const pid_t pid = start_program({"/usr/bin/python3", "-c", code, guest(), input}, stream);
    std::optional<GuestReply> reply;
    eventually([&] { return (reply = reply_in(read_text(stream), last_channel_)).has_value(); });
    ::kill(pid, SIGKILL);
    // This process adopts the guest's interpreters, which exit when their sockets close.
    reap_children();
    return reply.value();
  }

 private:
  protocol::Buffer frames_;
  uint32_t last_channel_ = 0;
};

TEST(Guest, FitsAConfigMap) {
  EXPECT_LT(std::filesystem::file_size(guest()), 900U << 10);
}

TEST(Guest, LeavesRoomForOtherCompilers) {
  EXPECT_LE(std::filesystem::file_size(guest()), SANDHOST_GUEST_MAX_BYTES - (40U << 10));
}

// guest/src/base/libc_stubs.cpp is safe only while the guest's code uses none of these.
TEST(Guest, LinksNoStdioIconvOrLocale) {
  const std::string map = read_text(build_tree() / "guest/guest.map");
  ASSERT_NE(map.find("(malloc.o)"), std::string::npos);
  for (const char* object :
       {"(genops.o)", "(vfprintf-internal.o)", "(wcsmbsload.o)", "(C-ctype.o)"}) {
    EXPECT_EQ(map.find(object), std::string::npos) << "guest.map says what needs " << object;
  }
}

TEST(Guest, ReplacesAForkThatDiedBeforeItStarted) {
  const protocol::Run run{.language = python_language(), .code = "print(1)", .output_limit = 1024};
  const std::string output = GuestJobs().add(Type::run, run).run(kAdoptDeadFork).output;
  EXPECT_EQ(output, "1\n");
}

TEST(Guest, ACellUsesAWarmShellIfNoScriptCanBeHeld) {
  // Only a shell that was started before the second `setup` lacks the variable.
  const protocol::Run cell{
      .language = bash_language(), .code = "echo ${LATE-warm}", .in_session = true};
  GuestJobs jobs;
  jobs.add(Type::setup, protocol::Setup{60000, {"BASH_ENV=/dev/null"}});
  jobs.add(Type::warm, bash_language()).add(Type::setup, protocol::Setup{60000, {"LATE=cold"}});
  EXPECT_EQ(jobs.add(Type::run, cell).run().output, "warm\n");
}

TEST(Guest, AScriptRunsOnceInASandboxWithAWarmShell) {
  const protocol::Run script{.language = bash_language(), .code = "echo x >> runs; cat runs"};
  EXPECT_EQ(GuestJobs().add(Type::warm, bash_language()).add(Type::run, script).run().output,
            "x\n");
}

TEST(Guest, AReplayedRunsTimeoutStartsWithItsCode) {
  const ScratchFolder scratch;
  // This interpreter holds the guest up for longer than the timeout, as a busy machine can.
  const std::string python = scratch.write("python", R"(#!/bin/sh
kill -STOP $PPID; sleep 2; kill -CONT $PPID
exec /usr/bin/python3 "$@")");
  std::filesystem::permissions(python, std::filesystem::perms::owner_all);
  const protocol::Run run{.language = {"python", {python}, "main.py", protocol::Driver::python},
                          .code = "import time; open('began', 'w').close(); time.sleep(999)",
                          .cpu = {.timeout_ms = 1000}};
  protocol::Buffer frames;
  frames.append_frame(1, Type::run, protocol::encode(run));
  const std::string script = scratch.write("work/frames", std::string(frames.bytes()));
  const std::string log = scratch.path() / "log";
  start_program({"/usr/bin/env", "-C", scratch.path() / "work", guest(), "--replay", script}, log);
  EXPECT_TRUE(eventually([&] { return read_text(log).ends_with(" end\n"); }));
  EXPECT_TRUE(std::filesystem::exists(scratch.path() / "work/began"));
  reap_children();
}

TEST(Guest, AFailedSystemCallFailsItsJobWithACode) {
  const protocol::Outcome outcome =
      GuestJobs().add(Type::read_file, protocol::FileRequest{"absent"}).run().outcome;
  EXPECT_EQ(outcome.error_code(), ErrorCode::not_found);
  EXPECT_EQ(outcome.error_message, "'absent': No such file or directory");
}

TEST(Guest, TheCodesOwnExceptionHasNoErrorCode) {
  const protocol::Run run{.language = python_language(),
                          .code = "class DiskFull(Exception): pass\nraise DiskFull"};
  const protocol::Outcome outcome = GuestJobs().add(Type::run, run).run().outcome;
  EXPECT_EQ(outcome.error_name, "DiskFull");
  EXPECT_EQ(outcome.error_code(), ErrorCode::other);
}

}  // namespace
}  // namespace sandhost::testing
