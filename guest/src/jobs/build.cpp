#include "jobs/build.hpp"

#include <fcntl.h>

#include <cstdlib>
#include <system_error>

#include <sandhost/error_code.hpp>

#include "base/io.hpp"
#include "files/tree_steps.hpp"
#include "posix/error.hpp"
#include "posix/fd.hpp"
#include "posix/strings.hpp"
#include "processes/environment.hpp"
#include "tree/paths.hpp"

namespace sandhost::guest {
namespace {

constexpr size_t kMaxCompilerMessageBytes = size_t{64} << 10;

}  // namespace

Build::Build() : folder_(temporary_folder() + "/.sandhost-build-XXXXXX") {
  if (!::mkdtemp(folder_.data())) fail("cannot make a folder for the build");
}

Build::~Build() {
  const Fd parent(::open(tree::parent_path(folder_).c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  try {
    TreeRemover remover(parent.get(), folder_.substr(folder_.rfind('/') + 1), {});
    while (remover.step()) {
    }
  } catch (const std::system_error&) {
    return;  // The code has removed or locked the folder, which goes with the sandbox anyway.
  }
}

void Build::add_output(std::string_view bytes) {
  output_ += bytes.substr(0, kMaxCompilerMessageBytes - output_.size());
}

void Build::describe_failure(protocol::Outcome& outcome) const {
  constexpr std::string_view kName = error_info(ErrorCode::compile_error).name;
  outcome.error_name = kName;
  outcome.error_message =
      output_.empty() ? "the compiler failed, and printed nothing" : trimmed(output_);
}

}  // namespace sandhost::guest
