// Tests what programs expect of an ordinary Linux machine: a size to fit themselves to, their files
// in /etc, /mnt/data, and working sanitizers.
#include <sandhost/plugin.h>

#include "support/fixture.hpp"

namespace sandhost::testing {
namespace {

class Box : public HostTest {
 protected:
  Result run_bash(std::string code, const Limits& limits = {}) {
    return run(
        Request{.code = std::move(code), .language = "bash", .timeout = 5min, .limits = limits});
  }
};

// A VM has a little more memory than its limit, so the programs print whether they are near it.
class BoxSize : public Box {
 protected:
  void SetUp() override {
    Box::SetUp();
    SKIP_UNLESS_ENFORCED("memory");
    SKIP_UNLESS_ENFORCED("cpus");
  }

  // Expects `code` to print the same under the config's limits, and under a request's lower ones.
  void expect_sized(const std::string& out, const std::string& code) {
    const std::string near = "def near(size): return 480 << 20 < int(size) < 640 << 20\n";
    configure("{limits: {memory: 512MiB, cpus: 1}}");
    for (int i = 0; i < 2; ++i) expect_output(out, run(near + code));
    configure({});
    expect_output(out, run(Request{.code = near + code, .limits = kSmall}));
  }

  const Limits kSmall{.memory = 512 << 20, .cpus = 1};
};

TEST_F(BoxSize, SystemCallsGiveTheLimits) {
  SKIP_WITHOUT(SANDHOST_ABILITY_OWN_SIZE);
  expect_sized("True True 1 1\n", R"(
import os, subprocess
total, free = (os.sysconf(f"SC_{name}_PAGES") * os.sysconf("SC_PAGE_SIZE") for name in ("PHYS", "AVPHYS"))
print(near(total), 0 < free <= total, len(os.sched_getaffinity(0)), int(subprocess.check_output("nproc"))))");
}

TEST_F(BoxSize, TheKernelsFilesGiveTheLimits) {
  SKIP_WITHOUT(SANDHOST_ABILITY_OWN_SIZE_FILES);
  expect_sized("True True [1, 1, 1, 1]\n", R"(
import glob, os, re
def lines(path, pattern): return re.findall(pattern, open(path).read(), re.M)
group = "".join(lines("/proc/self/cgroup", '^0::(.*)'))
print(near(int(lines("/proc/meminfo", r"^MemTotal: *(\d+) kB")[0]) << 10),
      near(open(f"/sys/fs/cgroup{group}/memory.max").read()),
      [os.cpu_count(), len(lines("/proc/cpuinfo", "^processor")), len(lines("/proc/stat", r"^cpu\d")),
       len(glob.glob("/sys/devices/system/cpu/cpu*/topology"))]))");
}

TEST_F(BoxSize, TheAvailableMemoryFollowsWhatIsUsed) {
  SKIP_WITHOUT(SANDHOST_ABILITY_OWN_SIZE_FILES);
  expect_output("", run(Request{.code = R"(
import time
def available(): return next(int(l.split()[1]) >> 10 for l in open("/proc/meminfo") if "MemAvailable" in l)
before = available()
held = b"x" * (200 << 20)
while available() > before - 150: time.sleep(0.05))",
                                .limits = kSmall}));
}

TEST_F(BoxSize, CodeCannotChangeWhatItIsShown) {
  SKIP_WITHOUT(SANDHOST_ABILITY_OWN_SIZE_FILES);
  expect_output("", run_bash(R"(
for path in /proc/meminfo /sys/fs/cgroup/{memory.max,new} /sys/devices/system/cpu/online; do
  ! { echo 1 >$path; } 2>/dev/null || echo $path
done)",
                             kSmall));
}

TEST_F(BoxSize, PsutilAgrees) {
  SKIP_WITHOUT(SANDHOST_ABILITY_OWN_SIZE_FILES);
  SKIP_UNLESS_IN_IMAGE("psutil");
  expect_sized("True 1 1 1 0\n", R"(
import psutil, warnings
warnings.simplefilter("error")
print(near(psutil.virtual_memory().total), psutil.cpu_count(), psutil.cpu_count(logical=False),
      len(psutil.cpu_times(percpu=True)), psutil.swap_memory().total))");
}

TEST_F(BoxSize, NodeAgrees) {
  SKIP_WITHOUT(SANDHOST_ABILITY_OWN_SIZE_FILES);
  SKIP_UNLESS_INSTALLED("node");
  expect_output("true 1\n",
                run(Request{.code = "const os = require('os'); console.log(os.totalmem() "
                                    "< 640 * 2 ** 20, os.cpus().length)",
                            .language = "javascript",
                            .limits = kSmall}));
}

TEST_F(BoxSize, SlowJavaAgrees) {
  SKIP_WITHOUT(SANDHOST_ABILITY_OWN_SIZE);
  SKIP_UNLESS_IN_IMAGE("javac");
  SKIP_WITHOUT_SETTINGS("javac");
  expect_output("true 1\n", run_bash(R"(
echo 'class A { public static void main(String[] a) { var it = Runtime.getRuntime();
  System.out.println((it.maxMemory() < 320 << 20) + " " + it.availableProcessors()); } }' >A.java
java A.java)",
                                     kSmall));
}

TEST_F(BoxSize, APreloadedLibraryStartsNoMoreThreadsThanCpus) {
  SKIP_WITHOUT(SANDHOST_ABILITY_OWN_SIZE_FILES);
  SKIP_UNLESS_IN_IMAGE("numpy");
  configure("{limits: {cpus: 1}}", "{preload: [numpy]}");
  expect_output("1\n", run("import numpy, os; square = numpy.ones((400, 400)); square @ square; "
                           "print(len(os.listdir('/proc/self/task')))"));
}

TEST_F(BoxSize, SlowDuckDbSpillsWhereItWouldBeKilled) {
  SKIP_WITHOUT(SANDHOST_ABILITY_OWN_SIZE);
  SKIP_UNLESS_IN_IMAGE("duckdb");
  // The table is only a little past DuckDB's share, because its files may be in memory too.
  expect_output("1 54000000 True\n", run(Request{.code = R"(
import duckdb
duckdb.sql("create table numbers as select range // 100000 as n from range(54_000_000);")
print(*duckdb.sql("select current_setting('threads'), count(n) from numbers").fetchall()[0],
      bool(duckdb.sql("from duckdb_temporary_files();").fetchall())))",
                                                 .timeout = 5min,
                                                 .limits = kSmall}));
}

TEST_F(Box, MntDataIsTheWorkingFolder) {
  SKIP_WITHOUT(SANDHOST_ABILITY_MNT_DATA);
  const Result result = expect_output("in True\n", run(Request{.code = R"(
import os
print(open("/mnt/data/given").read(), os.path.samefile("/mnt/data", "."))
open("draft", "w").write("out")
os.makedirs("/mnt/data/sub", exist_ok=True)
os.rename("draft", "/mnt/data/sub/made"))",
                                                               .files = {{"given", "in"}}}));
  ASSERT_EQ(result.files.size(), 1U);
  EXPECT_EQ(result.files[0].path, "sub/made");
  EXPECT_THAT(result.warnings, ::testing::IsEmpty());
}

TEST_F(Box, MntDataWorksInFileCallsAndUnderFileRules) {
  SKIP_WITHOUT(SANDHOST_ABILITY_MNT_DATA);
  SKIP_WITHOUT(SANDHOST_ABILITY_SESSIONS);
  configure("policy: " +
            scratch().write("policy.yaml",
                            "{version: 1, filesystem_policy: {include_workdir: false, read_only: "
                            "[/usr, /lib, /etc, /proc, /dev], read_write: [/tmp, /mnt/data]}}"));
  const Session session = host().open_session();
  expect_status(Status::ok, session.run(WriteFile{.path = "/mnt/data/sub/a", .content = "1"}));
  expect_output("1",
                session.run(Command{.arguments = {"sh", "-c", "cat a; ln -s /mnt/data/sub/a ../b"},
                                    .folder = "/mnt/data/sub"}));
  expect_output("1", session.run(ReadFile{.path = "b"}));
  EXPECT_EQ(session.run(ListFiles{.path = "/mnt/data/sub"}).entries.size(), 1U);
  expect_status(Status::ok, session.run(Move{.path = "sub/a", .destination = "/mnt/data/c"}));
  expect_output("1", session.run(ReadFile{.path = "/mnt/data/c"}));
  expect_status(Status::error, session.run(Remove{.path = "/mnt/data", .recursive = true}));
  expect_output("1", session.run(ReadFile{.path = "c"}));
}

TEST_F(Box, ProgramsOwnFoldersInHomeNeedNoWarning) {
  const Result result =
      expect_output("", run_bash("mkdir -p ~/.config/x; touch ~/.config/x/y ~/mine"));
  ASSERT_EQ(result.warnings.size(), 1U);
  EXPECT_THAT(result.warnings[0], ::testing::EndsWith("/mine'"));
  EXPECT_THAT(result.warnings[0], ::testing::Not(::testing::HasSubstr(".config")));
}

TEST_F(Box, SlowLibreOfficeConvertsADocument) {
  SKIP_WITHOUT(SANDHOST_ABILITY_OWN_ROOT);
  SKIP_UNLESS_IN_IMAGE("soffice");
  expect_output("%PDF", run_bash("echo hi >a.txt; soffice --headless --convert-to pdf a.txt >&2; "
                                 "head -c4 a.pdf"));
}

TEST_F(Box, SlowChromiumRendersAPage) {
  SKIP_WITHOUT(SANDHOST_ABILITY_OWN_PIDS);
  SKIP_UNLESS_IN_IMAGE("chromium");
  expect_output("<b>42</b>\n", run_bash(R"(
echo '<script>document.write("<b>", 6 * 7, "</b>")</script>' >a.html
chromium --headless --no-sandbox --dump-dom a.html | grep -o '<b>[0-9]*</b>')"));
}

class BoxSanitizers : public Box {
 protected:
  void SetUp() override {
    Box::SetUp();
    SKIP_UNLESS_IN_IMAGE("gcc");
  }

  Result build_and_run(const std::string& sanitizer, const std::string& source,
                       const std::string& command = "./a") {
    return run_bash("echo '" + source + "' | gcc -g -pthread -fsanitize=" + sanitizer +
                    " -o a -xc - && " + command);
  }
};

constexpr const char* kOverflowsWithAnArgument = R"(#include <stdlib.h>
int main(int count, char** words) { char* bytes = calloc(2, 1); return bytes[count]; })";

TEST_F(BoxSanitizers, AddressReportsAnOverflow) {
  const Result failed =
      expect_status(Status::error, build_and_run("address", kOverflowsWithAnArgument, "./a 1"));
  expect_contains(failed.err, "AddressSanitizer: heap-buffer-overflow");
  expect_contains(failed.err, " in main ");
}

// The sanitizer reads its options from /proc/self/environ.
TEST_F(BoxSanitizers, AddressPassesACorrectProgram) {
  SKIP_WITHOUT(SANDHOST_ABILITY_OWN_PIDS);
  const Result passed = expect_output("", build_and_run("address", kOverflowsWithAnArgument,
                                                        "./a && ASAN_OPTIONS=halt_on_error=1 ./a"));
  EXPECT_EQ(passed.err, "");
}

TEST_F(BoxSanitizers, UndefinedReportsAnOverflow) {
  expect_contains(
      build_and_run("undefined", "int main(int n, char** a) { n += 2147483647; return n; }").err,
      "signed integer overflow");
}

TEST_F(BoxSanitizers, SlowThreadReportsARace) {
  expect_contains(build_and_run("thread", R"(#include <pthread.h>
#include <unistd.h>
int shared; void* add(void* unused) { ++shared; return 0; }
int main() { pthread_t it; pthread_create(&it, 0, add, 0); usleep(200000); add(0); pthread_join(it, 0); })")
                      .err,
                  "ThreadSanitizer: data race");
}

}  // namespace
}  // namespace sandhost::testing
