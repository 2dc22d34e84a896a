#include "files/run_files.hpp"

#include <fcntl.h>

#include <cerrno>
#include <cstdlib>

#include "posix/error.hpp"
#include "tree/paths.hpp"

namespace sandhost::guest {
namespace {

CreatedFile create_unique_file(std::string pattern, const char* subject) {
  Fd file(check(::mkostemp(pattern.data(), O_CLOEXEC), subject));
  return {std::move(file), std::move(pattern)};
}

}  // namespace

CreatedFile create_script_file(const std::string& folder, std::string name) {
  const std::string prefix = folder + "/";
  const size_t start = name.starts_with(tree::kScriptPrefix) ? tree::kScriptPrefix.size() : 0;
  for (;; name.insert(start, "_")) {
    const std::string path = prefix + name;
    Fd file(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
    if (file) return {std::move(file), path};
    if (errno != EEXIST) fail("cannot write the script");
  }
}

CreatedFile create_git_excludes(const std::string& folder) {
  constexpr const char* kSubject = "cannot write the script";
  CreatedFile file = create_unique_file(folder + "/.sandhost-excludes-XXXXXX", kSubject);
  write_all(file.fd.get(), std::string(tree::kScriptPrefix) + "*\n", kSubject);
  return file;
}

CreatedFile create_input_file(const std::string& folder) {
  return create_unique_file(folder + "/.sandhost-stdin-XXXXXX", "standard input");
}

}  // namespace sandhost::guest
