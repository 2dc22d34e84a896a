// Times session calls from C++, as the peer of the same calls from Python. For each number on
// standard input, it makes that many calls and prints a line with each one's time in seconds.
#include <sandhost/sandhost.hpp>

#include <iostream>

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  try {
    const sandhost::Host host({.options = argv[1]});
    const sandhost::Session session = host.open_session();
    for (int count = 0; std::cin >> count; std::cout << '\n' << std::flush) {
      for (int call = 0; call < count; ++call) {
        const auto start = std::chrono::steady_clock::now();
        if (session.run("print(1)").out != "1\n") return 1;
        std::cout << std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count()
                  << ' ';
      }
    }
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
