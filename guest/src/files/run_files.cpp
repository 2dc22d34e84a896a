#include "files/run_files.hpp"

#include <fcntl.h>

#include <cerrno>
#include <cstdlib>

#include "posix/error.hpp"

namespace sandhost::guest {

CreatedFile create_script_file(const std::string& folder, std::string name) {
  const std::string prefix = folder + "/";
  for (;; name.insert(0, "_")) {
    const std::string path = prefix + name;
    Fd file(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
    if (file) return {std::move(file), path};
    if (errno != EEXIST) fail("cannot write the script");
  }
}

CreatedFile create_input_file(const std::string& folder) {
  std::string path = folder + "/.sandhost-stdin-XXXXXX";
  Fd file(check(::mkostemp(path.data(), O_CLOEXEC), "standard input"));
  return {std::move(file), std::move(path)};
}

}  // namespace sandhost::guest
