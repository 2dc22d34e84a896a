#include "config/interpreted_languages.hpp"

#include <string>

#include "script_drivers.hpp"

namespace sandhost::detail {

std::vector<protocol::Language> interpreted_languages() {
  using protocol::Driver;
  using protocol::SharedText;
  return {{.name = "python",
           .command = {"python3", "{file}"},
           .file = "main.py",
           .driver = Driver::python,
           .package = "python3"},
          {.name = "bash",
           .command = {"bash", "{file}"},
           .file = "main.sh",
           .driver = Driver::bash,
           .driver_source = SharedText(kBashDriver),
           .package = "bash"},
          {.name = "javascript",
           .command = {"node", "{file}"},
           .file = "main.js",
           .driver = Driver::node,
           .driver_source = SharedText(kNodeDriver),
           .package = "nodejs"},
          {.name = "typescript",
           .command = {"node", "{file}"},
           .file = "main.ts",
           .driver = Driver::node,
           .driver_source = SharedText(kTypeScriptDriver),
           .package = "node-typescript"},
          {.name = "r",
           .command = {"Rscript", "{file}"},
           .file = "main.R",
           .driver = Driver::r,
           .driver_source = SharedText(kRDriver),
           .package = "r-base-core"}};
}

bool fits_driver(const protocol::Language& language) {
  // A driver builds the interpreter's command line itself, so it would drop extra arguments.
  if (language.command.size() != 2 || !language.build.empty()) return false;
  const std::string& path = language.command[0];
  const std::string program = path.substr(path.rfind('/') + 1);
  // These languages have other runners, such as tsx and littler, which take other options.
  if (language.name == "typescript") return program.starts_with("node");
  return language.name != "r" || program.starts_with("Rscript");
}

}  // namespace sandhost::detail
