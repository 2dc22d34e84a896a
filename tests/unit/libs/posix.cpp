// Checks the parts of libs/posix whose edge cases the product's own tests do not reach.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "posix/error.hpp"
#include "posix/files.hpp"
#include "posix/linux/files.hpp"
#include "posix/linux/process.hpp"
#include "posix/linux/procfs.hpp"
#include "posix/strings.hpp"

namespace sandhost {
namespace {

using ::testing::ElementsAre;

TEST(Posix, AFailureCarriesErrnoAndItsSubject) {
  try {
    write_all(-1, "text", "the log");
    FAIL() << "the write succeeded";
  } catch (const std::system_error& error) {
    EXPECT_EQ(error.code().value(), EBADF);
    EXPECT_STREQ(error.what(), "the log: Bad file descriptor");
  }
}

TEST(Posix, ReadUpToStopsAtItsLimit) {
  const Fd file = make_memory_file("test", std::string(200000, 'x'));
  EXPECT_EQ(read_up_to(file.get(), 70000, "test").size(), 70000U);
  EXPECT_EQ(read_up_to(file.get(), SIZE_MAX, "test").size(), 130000U);
}

TEST(Posix, SplitLeavesOutEmptyParts) {
  EXPECT_THAT(split(":a::b:", ':'), ElementsAre("a", "b"));
}

TEST(Posix, APathIsNotWithinAFolderThatOnlyBeginsItsName) {
  EXPECT_TRUE(is_within("/tmp", "/tmp"));
  EXPECT_TRUE(is_within("/tmp/file", "/tmp"));
  EXPECT_FALSE(is_within("/tmpfile", "/tmp"));
}

TEST(Posix, AProcessNameCannotForgeItsStatus) {
  const pid_t child = check(::fork(), "fork");
  if (child == 0) {
    ::prctl(PR_SET_NAME, "x) R 1 1 1");
    ::_exit(0);
  }
  const Fd process = open_pidfd(child);
  pollfd ended{process.get(), POLLIN, 0};
  ::poll(&ended, 1, -1);
  const auto status = read_process_stat(std::to_string(child));
  ::waitpid(child, nullptr, 0);
  ASSERT_TRUE(status);
  EXPECT_EQ(status->parent, ::getpid());
  EXPECT_TRUE(status->has_exited());
  EXPECT_GE(status->start_tick, read_process_stat("self")->start_tick);
  EXPECT_FALSE(read_process_stat(std::to_string(child)));
}

}  // namespace
}  // namespace sandhost
