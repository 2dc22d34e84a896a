#include "config/interpreted_languages.hpp"

#include <string>

#include "script_drivers.hpp"

namespace sandhost::detail {

std::vector<protocol::Language> interpreted_languages() {
  using protocol::Driver;
  return {{.name = "python",
           .command = {"python3", "{file}"},
           .file = "main.py",
           .driver = Driver::python,
           .package = "python3"},
          {.name = "bash",
           .command = {"bash", "{file}"},
           .file = "main.sh",
           .driver = Driver::bash,
           .driver_source = std::string(kBashDriver),
           .package = "bash"},
          {.name = "javascript",
           .command = {"node", "{file}"},
           .file = "main.js",
           .driver = Driver::node,
           .driver_source = std::string(kNodeDriver),
           .package = "nodejs"}};
}

}  // namespace sandhost::detail
