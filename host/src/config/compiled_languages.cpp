#include "config/compiled_languages.hpp"

namespace sandhost::detail {
namespace {

constexpr const char* kProgram = "{build}/main";

// The class's folder gives its package, if the code declares one. The JVM does not read $TMPDIR.
constexpr const char* kStartJava = R"(class=$(cd "$1" && find . -name Main.class | head -n 1)
class=${class#./} class=${class%.class}
exec java -XX:-UsePerfData -Djava.io.tmpdir="${TMPDIR:-/tmp}" -cp "$1:.:*" "${class:-Main}")";

}  // namespace

std::vector<protocol::Language> compiled_languages() {
  // gnu++2a is C++20, under the name that older compilers know too.
  return {
      {.name = "c",
       .command = {kProgram},
       .file = "main.c",
       .build = {"gcc", "-O2", "-pthread", "-iquote.", "-o", kProgram, "{file}", "-lm"},
       .package = "gcc"},
      {.name = "cpp",
       .command = {kProgram},
       .file = "main.cpp",
       .build = {"g++", "-std=gnu++2a", "-O2", "-pthread", "-iquote.", "-o", kProgram, "{file}"},
       .package = "g++"},
      // Go compiles its standard library in each new sandbox, which takes a third less time with no
      // debugging information.
      {.name = "go",
       .command = {kProgram},
       .file = "main.go",
       .build = {"go", "build", "-buildmode=exe", "-gcflags=all=-dwarf=false", "-ldflags=-w", "-o",
                 kProgram, "{file}"},
       .package = "golang-go"},
      // Overflow panics, as it does under `cargo run`.
      {.name = "rust",
       .command = {kProgram},
       .file = "main.rs",
       .build = {"rustc", "--edition=2021", "-O", "-Cdebug-assertions", "--crate-name=main", "-o",
                 kProgram, "{file}"},
       .package = "rustc"},
      // The compiler is short-lived, so the options that make its JVM start sooner win.
      {.name = "java",
       .command = {"sh", "-c", kStartJava, "java", "{build}"},
       .file = "Main.java",
       .build = {"javac", "-J-XX:TieredStopAtLevel=1", "-J-XX:+UseSerialGC", "-J-XX:-UsePerfData",
                 "-encoding", "UTF-8", "-cp", ".:*", "-d", "{build}", "{file}"},
       .package = "default-jdk-headless"}};
}

}  // namespace sandhost::detail
