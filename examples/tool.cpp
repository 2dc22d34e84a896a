// Gives the code in a sandbox a function of this program's to call.
#include <sandhost/host.hpp>

#include <exception>
#include <iostream>
#include <stop_token>
#include <string>

int main() try {
  const sandhost::Host host;
  const sandhost::Tool wrap{
      .name = "wrap",
      .description = "Returns its arguments in a list.",
      .parameters = {{"n", "int"}},
      .function = [](const std::string& json, const std::stop_token&) { return "[" + json + "]"; }};
  const sandhost::Result result =
      host.run(sandhost::Request{.code = "print(wrap(42)[0]['n'])", .tools = {wrap}});
  std::cout << to_string(result.status) << ": " << result.out;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
