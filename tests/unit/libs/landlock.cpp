// Checks what each kind of Landlock rule allows, by trying accesses in a child that enforces it.
#include <fcntl.h>
#include <gtest/gtest.h>
#include <linux/random.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <string>

#include "landlock/ruleset.hpp"
#include "posix/error.hpp"
#include "posix/files.hpp"

namespace sandhost::landlock {
namespace {

class Landlock : public ::testing::Test {
 protected:
  void SetUp() override {
    if (abi_version() == 0) GTEST_SKIP() << "this kernel has no Landlock";
    ASSERT_NE(::mkdtemp(folder_.data()), nullptr);
    std::ofstream(file()) << "text";
  }
  void TearDown() override { std::filesystem::remove_all(folder_); }

  std::string file() const { return folder_ + "/file"; }

  // Returns what `probe` returns in a child that has only one rule.
  static std::string under_rule(const std::string& path, Access access,
                                const std::function<std::string()>& probe) {
    Ruleset rules(abi_version(), Scope::files);
    EXPECT_TRUE(rules.allow(path, access));
    Pipe report = make_pipe();
    const pid_t child = check(::fork(), "fork");
    if (child == 0) {
      ::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
      rules.enforce();
      write_all(report.write.get(), probe(), "the report");
      ::_exit(0);
    }
    report.write.reset();
    ::waitpid(child, nullptr, 0);
    return read_up_to(report.read.get(), 100, "the report");
  }

  // Names the accesses to the folder that succeed under a rule for `path`.
  std::string allowed_by(const std::string& path, Access access) const {
    return under_rule(path, access, [&] {
      std::string allowed;
      if (open_folder(folder_)) allowed += "list ";
      if (Fd(::open(file().c_str(), O_RDONLY))) allowed += "read ";
      if (Fd(::open(file().c_str(), O_WRONLY))) allowed += "write ";
      if (Fd(::open((file() + "2").c_str(), O_WRONLY | O_CREAT, 0600))) allowed += "create ";
      return allowed;
    });
  }

  std::string folder_ = ::testing::TempDir() + "landlock-XXXXXX";
};

TEST_F(Landlock, ARuleForAFolderAllowsItsAccessAndNoMore) {
  EXPECT_EQ(allowed_by("/dev/null", Access::all), "");
  EXPECT_EQ(allowed_by(folder_, Access::list), "list ");
  EXPECT_EQ(allowed_by(folder_, Access::read), "list read ");
  EXPECT_EQ(allowed_by(folder_, Access::read_and_ioctl), "list read ");
  EXPECT_EQ(allowed_by(folder_, Access::device), "list read write ");
  EXPECT_EQ(allowed_by(folder_, Access::all), "list read write create ");
}

TEST_F(Landlock, ARuleForAFileReachesOnlyThatFile) {
  EXPECT_EQ(allowed_by(file(), Access::read), "read ");
  EXPECT_EQ(allowed_by(file(), Access::all), "read write ");
}

TEST_F(Landlock, AMissingPathGetsNoRule) {
  EXPECT_FALSE(Ruleset(abi_version(), Scope::files).allow(folder_ + "/missing", Access::read));
}

TEST_F(Landlock, ReadingADeviceDoesNotAllowItsIoctls) {
  if (abi_version() < 5) GTEST_SKIP() << "this kernel's Landlock does not cover ioctl";
  const auto probe = []() -> std::string {
    const Fd device(::open("/dev/urandom", O_RDONLY));
    int entropy = 0;
    return ::ioctl(device.get(), RNDGETENTCNT, &entropy) == 0 ? "allowed" : "denied";
  };
  EXPECT_EQ(under_rule("/dev/urandom", Access::read, probe), "denied");
  EXPECT_EQ(under_rule("/dev/urandom", Access::read_and_ioctl, probe), "allowed");
  EXPECT_EQ(under_rule("/dev/urandom", Access::device, probe), "allowed");
}

}  // namespace
}  // namespace sandhost::landlock
