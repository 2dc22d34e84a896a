// Runs two cells in one session through the C++ API.
#include <sandhost/sandhost.hpp>

#include <iostream>

int main() try {
  const sandhost::Host host;
  const sandhost::Session session = host.open_session();
  session.run("n = 41");
  const sandhost::Result result = session.run("print(n + 1)");
  std::cout << to_string(result.status) << ": " << result.out;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
