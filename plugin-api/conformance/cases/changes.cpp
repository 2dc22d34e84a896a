// Tests which files a run reports as changed, and a session that works on the caller's folder.
#include <filesystem>
#include <fstream>
#include <sstream>

#include "support/fixture.hpp"

namespace sandhost::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

using Changes = HostTest;
using SessionChanges = SessionTest;

// `step(SEED)` makes a few random changes, and prints what a full scan finds that they have done.
// Some files stay open or mapped from one step to the next.
constexpr const char* kRandomChanges = R"(
import mmap, os, random, shutil, stat
held = []
def scan():
    found = {}
    for folder, _, names in os.walk("."):
        for name in names:
            path = os.path.join(folder, name)[2:]
            status = os.lstat(path)
            if stat.S_ISREG(status.st_mode):
                with open(path, "rb") as file:
                    found[path] = (status.st_mode, status.st_mtime_ns, file.read())
    return found
def change(chance):
    def name(): return "/".join(chance.choices("abc", k=chance.randint(1, 3)))
    files = [path for path in sorted(scan()) if not path.startswith("padding")]
    old, new, data = chance.choice(files or ["a"]), name(), chance.randbytes(8)
    kind = chance.randrange(15)
    if kind < 3:
        os.makedirs(os.path.dirname(new) or ".", exist_ok=True)
        with open(new, "wb") as file: file.write(data)
    elif kind == 3:
        before = os.stat(old)
        with open(old, "r+b") as file: file.write(data)
        os.utime(old, ns=(before.st_atime_ns, before.st_mtime_ns))
    elif kind == 4:
        with open(old, "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
            mapped[0], mapped[:8] = mapped[0], data
    elif kind == 5:
        with open(old, "r+b") as file: held.append(mmap.mmap(file.fileno(), 0))
    elif kind == 6: held.append(open(old, "r+b", buffering=0))
    elif kind in (7, 8) and held:
        each = chance.choice(held)
        if isinstance(each, mmap.mmap): each[:8] = each[:0] + data
        else:
            with mmap.mmap(each.fileno(), 0) as mapped: mapped[:8] = mapped[:8] and data
        if chance.random() < 0.2: held.remove(each); each.close()
    elif kind == 9: os.rename(name(), new)
    elif kind == 10: os.link(old, new)
    elif kind == 11:
        place = chance.choice(["link", "new/link", "../link", os.environ["HOME"] + "/.sandhost-link"])
        if place == "new/link": os.mkdir("new")
        try:
            os.link(old, place)
            with open(place, "r+b") as file: file.write(data)
            os.remove(place)
        finally:
            if place == "new/link": os.rmdir("new")
    elif kind == 12: os.chmod(old, chance.choice([0o600, 0o644, 0o755]))
    elif kind == 13: os.remove(old)
    elif chance.random() < 0.3: shutil.rmtree(name())
def step(seed):
    chance, before = random.Random(seed), scan()
    for _ in range(chance.randint(1, 4)):
        try: change(chance)
        except OSError: pass
    after = scan()
    for path in sorted(after):
        if after[path] != before.get(path): print(path, after[path][0] & 0o777, after[path][2].hex())
    for path in sorted(before.keys() - after.keys()): print(path, "deleted")
)";

std::string describe_changes(const Result& result) {
  std::ostringstream text;
  for (const File& file : result.files) {
    text << file.path << ' ' << std::dec << file.mode << ' ' << std::hex;
    for (const unsigned char byte : file.content) text << (byte >> 4) << (byte & 15);
    text << '\n';
  }
  for (const std::string& path : result.deleted) text << path << " deleted\n";
  return text.str();
}

std::vector<std::string> paths_of(const Result& result) {
  std::vector<std::string> paths;
  paths.reserve(result.files.size());
  for (const File& file : result.files) paths.push_back(file.path);
  return paths;
}

Request bash(std::string code) {
  return {.code = std::move(code), .language = "bash"};
}

// A small workspace is read whole, and a larger one is followed by events where there are any.
TEST_F(SessionChanges, RandomChangesMatchAFullScan) {
  const Session session = host().open_session();
  expect_output("", session.run(kRandomChanges));
  for (int seed = 0; seed < 120; ++seed) {
    if (seed == 30) session.write_file("padding", std::string((1 << 20) + 1, 'x'));
    const Result result =
        expect_status(Status::ok, session.run("step(" + std::to_string(seed) + ")"));
    ASSERT_EQ(describe_changes(result), result.out) << "seed " << seed;
  }
}

TEST_F(SessionChanges, AChangeIsFoundThoughTheKernelsQueueOverflows) {
  const Session session = host().open_session();
  session.write_file("padding", std::string(2 << 20, 'x'));
  session.write_file("mapped", "old");
  expect_output("", session.run("pass"));
  // The guest is stopped meanwhile where the code may signal it.
  const Result result = session.run(R"(
import contextlib, mmap, os, signal
with contextlib.suppress(OSError): os.kill(os.getppid(), signal.SIGSTOP)
with open("a", "wb", 0) as a, open("b", "wb", 0) as b:
    for _ in range(9000): a.write(b"a"), b.write(b"b")
with open("mapped", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped: mapped[:] = mapped[::-1]
with contextlib.suppress(OSError): os.kill(os.getppid(), signal.SIGCONT))");
  EXPECT_THAT(paths_of(result), ElementsAre("a", "b", "mapped"));
}

TEST_F(Changes, ModesAndDeletionsAreReportedAndModesCarryOver) {
  Request first =
      bash("rm -r old.txt d main.sh; echo 'echo ran' >run.sh; chmod 755 run.sh; chmod 600 key");
  first.files = {{"old.txt", ""}, {"d/inner", ""}, {"key", ""}, {"kept", ""}};
  const Result made = expect_output("", run(first));
  EXPECT_EQ(describe_changes(made),
            "key 384 \nrun.sh 493 6563686f2072616e0a\nd/inner deleted\nold.txt deleted\n");
  Request second = bash("./run.sh; stat -c %a key");
  second.files = made.files;
  expect_output("ran\n600\n", run(second));
}

TEST_F(Changes, ToolsFoldersAreLeftOutWithOneWarning) {
  const std::string code = R"(
import os
for folder, count in ("node_modules/a", 30), ("sub/.git", 1), ("__pycache__", 1), ("build", 1):
    os.makedirs(folder)
    for n in range(count): open(f"{folder}/{n}", "w").close()
open("report.md", "w").close())";
  const Result usual = expect_output("", run(code));
  EXPECT_THAT(paths_of(usual), ElementsAre("build/0", "report.md"));
  EXPECT_THAT(usual.warnings,
              ElementsAre(HasSubstr(": 'node_modules' (30 files), 'sub/.git' (1 file);")));
  configure("tool_folders: [build, node_modules]");
  EXPECT_THAT(paths_of(run(code)), ElementsAre("__pycache__/0", "report.md", "sub/.git/0"));
}

TEST_F(Changes, FilesOutsideTheWorkingFolderAreNamed) {
  const Result result = expect_status(
      Status::ok, run(bash("cd; mkdir d .cache; touch d/plot.png .cache/x; echo -n $PWD")));
  EXPECT_THAT(result.warnings,
              ElementsAre(::testing::EndsWith(": '" + result.out + "/d/plot.png'")));
}

TEST_F(SessionChanges, AFolderGoesInAndItsChangesComeBack) {
  namespace fs = std::filesystem;
  const fs::path top = scratch().path();
  const auto content = [&](const char* path) {
    return (std::stringstream() << std::ifstream(top / path).rdbuf()).str();
  };
  fs::create_directories(top / "src/empty");
  for (const char* path : {"src/a", "gone", "both"}) std::ofstream(top / path) << path;
  fs::create_symlink("src/a", top / "link");
  const Session session = host().open_session();
  Folder folder(top);
  EXPECT_THAT(folder.copy_in(session).written, IsEmpty());
  expect_output("src/a", session.run(bash(
                             "cat link; mv src lib; rm gone; ln -sf lib/a link; echo code >both; "
                             "head -c 3000000 /dev/zero >big; chmod 4750 big")));
  std::ofstream(top / "both") << "user";
  const SyncReport report = folder.copy_out(session);
  EXPECT_TRUE(report.is_complete);
  EXPECT_THAT(report.warnings, ElementsAre(HasSubstr("'both.sandhost-conflict'")));
  EXPECT_EQ(content("link") + content("both") + content("both.sandhost-conflict"),
            "src/ausercode\n");
  EXPECT_TRUE(fs::is_directory(top / "lib/empty") && !fs::exists(top / "src") &&
              !fs::exists(top / "gone"));
  EXPECT_EQ(fs::file_size(top / "big"), 3000000U);
  EXPECT_EQ(fs::status(top / "big").permissions(), fs::perms(0750));

  fs::remove(top / "big");
  std::ofstream(top / "lib/a") << "edited";
  EXPECT_THAT(folder.copy_in(session).written, IsEmpty());
  expect_output("editeduser", session.run(bash("[ ! -e big ] && cat link both")));
  EXPECT_THAT(folder.copy_out(session).written, IsEmpty());
}

}  // namespace
}  // namespace sandhost::testing
