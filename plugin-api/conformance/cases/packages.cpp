// Tests that pip and npm can install a package from the workspace in a session that has no policy.
#include <sandhost/plugin.h>

#include "support/fixture.hpp"

namespace sandhost::testing {
namespace {

// `wheel` writes a distribution whose module and console script both give its version.
constexpr const char* kPackageHelpers = R"(
import subprocess, sys, zipfile
def wheel(name, version):
    path, info = f"{name}-{version}-py3-none-any.whl", f"{name}-{version}.dist-info/"
    with zipfile.ZipFile(path, "w") as it:
        it.writestr(f"{name}.py", f"version = {version}\ndef main(): print(version)\n")
        it.writestr(info + "METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        it.writestr(info + "WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        it.writestr(info + "entry_points.txt", f"[console_scripts]\n{name} = {name}:main\n")
        it.writestr(info + "RECORD", "")
    return path
def pip(*words, python=sys.executable):
    return subprocess.check_output([python, "-m", "pip", *words], text=True)
)";

class Packages : public SessionTest {
 protected:
  Session open() {
    configure("{timeout: 5m, sessions: {store: '" + (scratch().path() / "store").string() + "'}}");
    Session session = host().open_session();
    expect_output("", session.run(kPackageHelpers));
    return session;
  }

  static Result bash(const Session& session, std::string code) {
    return session.run(Request{.code = std::move(code), .language = "bash"});
  }
};

TEST_F(Packages, AWheelImportsAtOnceAndSurvivesSleep) {
  SKIP_UNLESS_IN_IMAGE("pip");
  const Session session = open();
  const Result installed = expect_output("1 1\n", session.run(R"(
import importlib.metadata
try: import acme
except ImportError: pip("install", wheel("acme", 1))
found = importlib.metadata.version("acme")
import acme
print(acme.version, found))"));
  EXPECT_EQ(installed.files.size(), 1U);
  EXPECT_THAT(installed.warnings, ::testing::IsEmpty());
  session.sleep();
  expect_output("1\n", session.run("print(acme.version)"));
  expect_output("1\n1\n", bash(session, "acme; python3 -c 'import acme; acme.main()'"));
}

TEST_F(Packages, AScriptImportsWhatItHasInstalled) {
  SKIP_UNLESS_IN_IMAGE("pip");
  configure("{timeout: 5m}");
  expect_output("1\n", run(std::string(kPackageHelpers) +
                           "pip('install', wheel('acme', 1)); import acme; acme.main()"));
}

TEST_F(Packages, SlowPipListsUpgradesAndUninstalls) {
  SKIP_UNLESS_IN_IMAGE("pip");
  const Session session = open();
  expect_status(Status::ok, session.run("wheel('acme', 1)\n%pip install acme-1-py3-none-any.whl"));
  expect_output("['acme==2'] False\n", session.run(R"(
import importlib.util
wheel("acme", 2)
pip("install", "--upgrade", "--find-links=.", "acme")
listed = [each for each in pip("freeze").split() if "acme" in each]
pip("uninstall", "--yes", "acme")
print(listed, bool(importlib.util.find_spec("acme"))))"));
}

TEST_F(Packages, SlowAnEditableProjectImportsAtOnce) {
  SKIP_UNLESS_IN_IMAGE("pip");
  SKIP_UNLESS_IN_IMAGE("setuptools");
  SKIP_UNLESS_IN_IMAGE("wheel");
  const Session session = open();
  expect_output("", bash(session, R"(
mkdir -p project/src; echo 'version = 3' >project/src/mine.py
printf '[project]\nname = "mine"\nversion = "3"\n' >project/pyproject.toml)"));
  expect_output("3\n",
                session.run("pip('install', '-e', 'project'); import mine; print(mine.version)"));
  session.sleep();
  expect_output("3\n", session.run("print(mine.version)"));
}

TEST_F(Packages, SlowTheCodesOwnVenvInstallsIntoItself) {
  SKIP_UNLESS_IN_IMAGE("ensurepip");
  expect_output("1\nFalse\n", open().run(R"(
import importlib.util
subprocess.check_call([sys.executable, "-m", "venv", ".venv"])
pip("install", wheel("acme", 1), python=".venv/bin/python")
subprocess.check_call([".venv/bin/acme"])
print(bool(importlib.util.find_spec("acme"))))"));
}

TEST_F(Packages, PipSaysThatADownloadNeedsAPolicy) {
  if (has(SANDHOST_ABILITY_NATIVE_POLICY)) GTEST_SKIP() << "its engine refuses the download";
  SKIP_UNLESS_IN_IMAGE("pip");
  SKIP_WITHOUT_SETTINGS("pip");
  const Result result =
      expect_status(Status::error, bash(open(), "python3 -m pip -q install acme"));
  expect_contains(result.err, "needs-a-network-policy");
  EXPECT_THAT(result.err, ::testing::Not(::testing::HasSubstr("total=1")));
}

TEST_F(Packages, SlowNpmInstallsLocallyAndGlobally) {
  SKIP_UNLESS_IN_IMAGE("npm");
  const Session session = open();
  const auto javascript = [&](std::string code) {
    return session.run(Request{.code = std::move(code), .language = "javascript"});
  };
  expect_status(Status::error, javascript("require('near')"));
  expect_status(Status::ok, bash(session, R"(
for name in near far; do
  mkdir -p source/package
  printf '{"name": "%s", "version": "1.0.0", "main": "it.js", "bin": "it.js"}' $name >source/package/package.json
  printf '#!/usr/bin/env node\nconsole.log("%s")' $name >source/package/it.js
  tar -C source -czf $name.tgz package
done
npm install ./near.tgz && npm install --global ./far.tgz)"));
  expect_output("near\nfar\n", javascript("require('near'); require('far'); undefined"));
  session.sleep();
  expect_output("far\n", bash(session, "far"));
  if (has(SANDHOST_ABILITY_NATIVE_POLICY)) return;
  expect_contains(expect_status(Status::error, bash(session, "npm install acme")).err,
                  "needs-a-network-policy");
}

}  // namespace
}  // namespace sandhost::testing
