// sandhost image, which is a program of its own.
#include <unistd.h>

#include <filesystem>

#include "commands.hpp"
#include "console.hpp"

namespace sandhost::cli {

int image(const Arguments& arguments) {
  const auto tree = std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
  std::vector<std::string> words{"python3", "-I", tree / "lib/sandhost/sandhost-image.pyz"};
  words.insert(words.end(), arguments.rest.begin(), arguments.rest.end());
  std::vector<char*> pointers(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) pointers[i] = words[i].data();
  ::execvp(pointers[0], pointers.data());
  fail_on("start python3, which `sandhost image` needs");
}

}  // namespace sandhost::cli
