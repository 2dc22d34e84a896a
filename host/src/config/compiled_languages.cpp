#include "config/compiled_languages.hpp"

#include <algorithm>
#include <string>

namespace sandhost::detail {
namespace {

constexpr const char* kProgram = "{build}/main";

// This starts Main, or the file's own class, or else any class that has a `main`. The class's
// folder gives its package. The JVM does not read $TMPDIR.
constexpr const char* kStartJava = R"sh(class=$(cd "$1" &&
  for name in Main "$(basename "$2" .java)" '*'; do
    find . -name "$name.class" -exec grep -lF '([Ljava/lang/String;)V' {} +
  done | sed -n 1p)
class=${class#./} class=${class%.class}
exec java -XX:-UsePerfData -Djava.io.tmpdir="${TMPDIR:-/tmp}" -cp "$1:.:*" "${class:-Main}")sh";

// Returns the name of the first public class that is not nested, or an empty string.
std::string_view public_java_class(std::string_view code) {
  constexpr std::string_view kNameLetters =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_$";
  constexpr size_t kLongestName = 200;
  int depth = 0;
  bool is_public = false;
  bool is_name_next = false;
  while (!code.empty()) {
    const std::string_view word = code.substr(0, code.find_first_not_of(kNameLetters));
    size_t length = std::max<size_t>(word.size(), 1);
    if (code.starts_with("//")) {
      length = code.find('\n');
    } else if (code.starts_with("/*")) {
      length = code.find("*/");
    } else if (code[0] == '{' || code[0] == '}') {
      depth += code[0] == '{' ? 1 : -1;
    } else if (depth == 0 && !word.empty()) {
      if (is_name_next) return word.substr(0, kLongestName);
      is_name_next = is_public &&
                     (word == "class" || word == "record" || word == "enum" || word == "interface");
      is_public |= word == "public";
    }
    code.remove_prefix(std::min(length, code.size()));
  }
  return {};
}

}  // namespace

std::vector<protocol::Language> compiled_languages() {
  // gnu++2a is C++20, under the name that older compilers know too.
  return {
      {.name = "c",
       .command = {kProgram},
       .file = "main.c",
       .build = {"gcc", "-O2", "-pthread", "-o", kProgram, "{file}", "-lm"},
       .package = "gcc",
       .takes_any_name = true},
      {.name = "cpp",
       .command = {kProgram},
       .file = "main.cpp",
       .build = {"g++", "-std=gnu++2a", "-O2", "-pthread", "-o", kProgram, "{file}"},
       .package = "g++",
       .takes_any_name = true},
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
       .package = "rustc",
       .takes_any_name = true},
      // The compiler is short-lived, so the options that make its JVM start sooner win.
      {.name = "java",
       .command = {"sh", "-c", kStartJava, "java", "{build}", "{file}"},
       .file = "Main.java",
       .build = {"javac", "-J-XX:TieredStopAtLevel=1", "-J-XX:+UseSerialGC", "-J-XX:-UsePerfData",
                 "-encoding", "UTF-8", "-cp", ".:*", "-d", "{build}", "{file}"},
       .package = "default-jdk-headless"}};
}

protocol::Language fitted_to_code(protocol::Language language, std::string_view code) {
  if (language.file != "Main.java" || language.build.empty()) return language;
  const std::string_view name = public_java_class(code);
  if (!name.empty()) language.file = std::string(name) + ".java";
  return language;
}

}  // namespace sandhost::detail
