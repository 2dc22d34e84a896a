// Tests that each compiled language builds and runs with no config, and reports its errors.
#include "support/fixture.hpp"

namespace sandhost::testing {
namespace {

struct Toolchain {
  std::string language;
  std::string compiler;
  std::string package;
  std::string file;
  // The program prints "é" and one more than its input, writes out.txt, and exits with 3.
  std::string program;
  // The code uses a name that is not declared, `missing`.
  std::string faulty;
};

void PrintTo(const Toolchain& each, std::ostream* out) {  // NOLINT(readability-identifier-naming)
  *out << each.language;
}

Toolchain c_toolchain() {
  return {"c", "gcc", "gcc", "main.c", R"(#include <math.h>
#include <stdio.h>
int main(void) {
  double n;
  if (scanf("%lf", &n) != 1) return 1;
  printf("é %.0f\n", cbrt(n * n * n) + 1);
  fputs("x", fopen("out.txt", "w"));
  return 3;
})", "int main(void) { return missing; }"};
}

std::vector<Toolchain> slow_toolchains() {
  return {{"cpp", "g++", "g++", "main.cpp", R"(#include <fstream>
#include <iostream>
int main() {
  auto next = [](auto n) { return n + 1; };
  int n = 0;
  std::cin >> n;
  if (std::string("ab").starts_with("a")) std::cout << "é " << next(n) << "\n";
  std::ofstream("out.txt") << "x";
  return 3;
})",
           "int main() { return missing; }"},
          {"go", "go", "golang-go", "main.go", R"(package main
import ("fmt"; "os")
func main() {
  var n int
  fmt.Scan(&n)
  fmt.Println("é", n+1)
  os.WriteFile("out.txt", []byte("x"), 0o644)
  os.Exit(3)
})",
           "package main\nfunc main() { missing() }"},
          {"rust", "rustc", "rustc", "main.rs", R"(fn main() {
  let mut line = String::new();
  std::io::stdin().read_line(&mut line).unwrap();
  let next = line.trim().parse::<i32>().unwrap() + 1;
  println!("é {next}");
  std::fs::write("out.txt", "x").unwrap();
  std::process::exit(3);
})",
           "fn main() { missing(); }"},
          {"java", "javac", "default-jdk-headless", "Main.java", R"(package org.example;
import java.nio.file.*;
class Helper { static int next(int n) { return n + 1; } }
public class Main {
  public static void main(String[] arguments) throws Exception {
    System.out.println("é " + Helper.next(new java.util.Scanner(System.in).nextInt()));
    Files.delete(Files.createTempFile("a", "b"));
    Files.writeString(Path.of("out.txt"), "x");
    System.exit(3);
  }
})",
           "public class Main { int n = missing; }"}};
}

class Compiled : public HostTest, public ::testing::WithParamInterface<Toolchain> {
 protected:
  void SetUp() override {
    HostTest::SetUp();
    SKIP_WITHOUT_SETTINGS(GetParam().compiler);
  }

  static Request request(const std::string& code) {
    return {.code = code, .language = GetParam().language, .timeout = 10min, .input = "41\n"};
  }
};

TEST_P(Compiled, RunsAndReturnsOnlyItsOwnFiles) {
  SKIP_UNLESS_IN_IMAGE(GetParam().compiler);
  Request asked = request(GetParam().program);
  // The limit is for the program, and a compiler may take much longer.
  asked.limits.cpu_time = 20s;
  const Result result = expect_status(Status::error, run(asked));
  EXPECT_EQ(result.out, "é 42\n");
  EXPECT_EQ(result.err, "");
  EXPECT_EQ(result.exit_code, 3);
  EXPECT_FALSE(result.error);
  EXPECT_THAT(result.files, ::testing::ElementsAre(::testing::Field(&File::path, "out.txt")));
}

TEST_P(Compiled, AFaultHasTheCompilersWordsOrNamesThePackage) {
  const Result result = run(request(GetParam().faulty));
  if (!is_in_image(GetParam().compiler)) {
    expect_failure(Status::unavailable, "NotFound", "package is " + GetParam().package, result);
    return;
  }
  expect_failure(Status::error, "CompileError", "missing", result);
  expect_failure(Status::error, "CompileError", GetParam().file + ":", result);
  expect_contains(result.err, "missing");
  EXPECT_TRUE(result.files.empty());
}

TEST_P(Compiled, InASessionLeavesNothingAndSparesAFileOfItsName) {
  SKIP_UNLESS_IN_IMAGE(GetParam().compiler);
  SKIP_WITHOUT("sessions");
  const Session session = host().open_session({});
  session.write_file(GetParam().file, "mine");
  EXPECT_EQ(session.run(request(GetParam().program)).out, "é 42\n");
  EXPECT_EQ(session.read_file(GetParam().file), "mine");
  expect_output(GetParam().file + "\nout.txt\n",
                session.run(Request{.code = "ls -A; ls -A ${TMPDIR:-/tmp} | grep build || true",
                                    .language = "bash"}));
}

std::string name_of_language(const ::testing::TestParamInfo<Toolchain>& each) {
  return each.param.language;
}

INSTANTIATE_TEST_SUITE_P(Quick, Compiled, ::testing::Values(c_toolchain()), name_of_language);
INSTANTIATE_TEST_SUITE_P(Slow, Compiled, ::testing::ValuesIn(slow_toolchains()), name_of_language);

using BuildStep = HostTest;

TEST_F(BuildStep, SlowJavaRunsAClassOfAnyName) {
  SKIP_UNLESS_IN_IMAGE("javac");
  SKIP_WITHOUT_SETTINGS("javac");
  const std::string body = " { public static void main(String[] a) { System.out.print(1); } }";
  for (const char* head :
       {"/* public class Old */ class A { public class B {} } public final class Sum",
        "class Sum"}) {
    expect_output("1", run(Request{.code = head + body, .language = "java", .timeout = 10min}));
  }
}

TEST_F(BuildStep, SlowRustFindsItsModulesBesideAFileOfItsName) {
  SKIP_UNLESS_IN_IMAGE("rustc");
  expect_output("1",
                run(Request{.code = "mod one; fn main() { print!(\"{}\", one::ONE); }",
                            .language = "rust",
                            .timeout = 10min,
                            .files = {{"main.rs", "mine"}, {"one.rs", "pub const ONE: u8 = 1;"}}}));
}

TEST_F(BuildStep, ComesFromTheConfigToo) {
  configure(R"(languages:
  shout: {file: main.txt, build: [sh, -c, 'echo noted; tr a-z A-Z <$0 >$1/out && grep -q . $0', '{file}', '{build}'], command: [cat, '{build}/out']})");
  EXPECT_EQ(expect_output("HI", run(Request{.code = "hi", .language = "shout"})).err, "noted\n");
  expect_failure(Status::error, "CompileError", "noted",
                 run(Request{.code = "\n", .language = "shout"}));
}

TEST_F(BuildStep, IsBoundedByTheTimeoutAndNotByCpuTime) {
  configure(R"(languages:
  slow: {build: [python3], command: [echo, built]})");
  expect_status(Status::timeout,
                run(Request{.code = "while True: pass", .language = "slow", .timeout = 300ms}));
  expect_output("built\n", run(Request{.code = "import time\nwhile time.process_time() < 1.2: pass",
                                       .language = "slow",
                                       .limits = {.cpu_time = 1s}}));
}

}  // namespace
}  // namespace sandhost::testing
