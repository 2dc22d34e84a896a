#include "common/run_program.hpp"

#include <algorithm>
#include <array>
#include <csignal>

#include "common/child_process.hpp"

namespace sandhost::bundled {
namespace {

constexpr size_t kMaxOutputBytes = size_t{1} << 20;

std::string content_of(const Fd& file) {
  std::string content(kMaxOutputBytes, '\0');
  content.resize(check(::pread(file.get(), content.data(), content.size(), 0), "read"));
  return trimmed(content);
}

}  // namespace

Ran run_program(const Strings& arguments, Strings variables, std::string_view input,
                const Deadline& deadline) {
  for (char** entry = environ; *entry; ++entry) {
    const std::string_view own = *entry;
    const auto has_its_name = [&](const std::string& each) {
      return each.starts_with(own.substr(0, own.find('=') + 1));
    };
    if (std::ranges::none_of(variables, has_its_name)) variables.emplace_back(own);
  }
  // Files, not pipes, so that a daemon which the helper starts cannot hold its output open.
  const std::array files{make_memory_file("in", input), make_memory_file("out"),
                         make_memory_file("err")};
  const ChildProcess child(arguments, {files[0].get(), files[1].get(), files[2].get()},
                           pointers(variables).data());
  try {
    deadline.poll(child.process().get(), POLLIN);
  } catch (const Error& error) {
    signal_process(child.process(), SIGKILL);
    throw Error(error.code(), arguments[0] + " did not answer: " + error.what());
  }
  return {child.exit_code() > 0, content_of(files[1]), content_of(files[2])};
}

}  // namespace sandhost::bundled
