#include "common/run_program.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "common/child_process.hpp"
#include "posix/error.hpp"
#include "posix/portability.hpp"
#include "posix/process.hpp"

namespace sandhost::bundled {
namespace {

constexpr size_t kMaxOutputBytes = size_t{1} << 20;

std::string read_output_file(const Fd& file) {
  std::string content(kMaxOutputBytes, '\0');
  content.resize(check(::pread(file.get(), content.data(), content.size(), 0), "read"));
  return trimmed(content);
}

}  // namespace

ProgramOutput run_program(const Strings& arguments, Strings variables, std::string_view input,
                          const Deadline& deadline, const std::vector<int>& extra_fds) {
  for (char** entry = environ; *entry; ++entry) {
    const std::string_view own = *entry;
    const auto has_its_name = [&](const std::string& each) {
      return each.starts_with(own.substr(0, own.find('=') + 1));
    };
    if (std::ranges::none_of(variables, has_its_name)) variables.emplace_back(own);
  }
  // The streams are files and not pipes, so that a daemon which the program starts cannot hold its
  // output open.
  const std::array files{make_unnamed_file(input), make_unnamed_file(), make_unnamed_file()};
  std::vector fds{files[0].get(), files[1].get(), files[2].get()};
  fds.insert(fds.end(), extra_fds.begin(), extra_fds.end());
  const ChildProcess child(arguments, fds, c_str_array(variables).data());
  try {
    deadline.poll(child.ended().get(), POLLIN);
  } catch (const Error& error) {
    child.kill();
    throw Error(error.code(), arguments[0] + " did not answer: " + error.what());
  }
  return {child.exit_code() > 0, read_output_file(files[1]), read_output_file(files[2])};
}

}  // namespace sandhost::bundled
