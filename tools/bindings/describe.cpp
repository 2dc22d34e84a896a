// Prints the description of sandhost's actions, results and errors, for generate.py to read.
#include <sandhost/text.hpp>

#include <cstdio>
#include <exception>

int main() try {
  return std::puts(sandhost::describe_api().c_str()) < 0 ? 1 : 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
