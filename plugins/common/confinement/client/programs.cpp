#include "common/confinement/client/programs.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>

#include "common/child_process.hpp"
#include "posix/fd.hpp"
#include "posix/files.hpp"
#include "posix/process.hpp"
#include "posix/strings.hpp"

namespace sandhost::bundled::confinement {
namespace {

namespace fs = std::filesystem;

constexpr int kShimTimeoutMs = 20000;

bool is_executable(const fs::path& path) {
  std::error_code ignored;
  return ::access(path.c_str(), X_OK) == 0 && fs::is_regular_file(path, ignored);
}

// Follows pyenv's own rules for the usual case, because running its shim takes ten times as long as
// a run. Returns an empty path in any other case.
fs::path resolve_pyenv_shim(const fs::path& shim) {
  const fs::path root = shim.parent_path().parent_path();
  std::string version = get_env("PYENV_VERSION");
  std::error_code ignored;
  for (fs::path folder = fs::current_path(ignored); version.empty() && folder.has_relative_path();
       folder = folder.parent_path()) {
    version = read_file(folder / ".python-version");
  }
  if (version.empty()) version = read_file(root / "version");
  const fs::path choice = root / "versions" / trimmed(version) / "bin" / shim.filename();
  return is_executable(choice) ? choice : fs::path();
}

// Only Python and node can say where they are, so any other shim is returned as it is.
fs::path ask_shim_for_executable(const fs::path& shim) {
  const bool is_node = shim.filename().string().starts_with("node");
  if (!is_node && !shim.filename().string().starts_with("python")) return shim;
  SocketPair output = make_socket_pair(SOCK_STREAM);
  const ChildProcess child(is_node ? Strings{shim, "-p", "process.execPath"}
                                   : Strings{shim, "-Sc", "import sys; print(sys.executable)"},
                           {-1, output.far.get(), -1}, environ);
  output.far.reset();
  pollfd answered{output.near.get(), POLLIN, 0};
  std::array<char, 4096> text{};
  if (::poll(&answered, 1, kShimTimeoutMs) <= 0 ||
      ::read(output.near.get(), text.data(), text.size() - 1) <= 0) {
    return {};
  }
  const fs::path answer = trimmed(text.data());
  return is_executable(answer) ? answer : fs::path();
}

fs::path resolve_shim(const fs::path& program) {
  std::array<char, 2> start{};
  const Fd file(::open(program.c_str(), O_RDONLY | O_CLOEXEC));
  const bool is_script =
      ::read(file.get(), start.data(), 2) == 2 && start[0] == '#' && start[1] == '!';
  const bool among_shims = program.parent_path().filename() == "shims";
  if (!is_script && !among_shims) return program;
  const fs::path choice = among_shims ? resolve_pyenv_shim(program) : fs::path();
  return choice.empty() ? ask_shim_for_executable(program) : choice;
}

}  // namespace

bool is_world_readable(const fs::path& path) {
  std::error_code ignored;
  for (fs::path each : {path, fs::canonical(path, ignored)}) {
    for (mode_t needed = S_IROTH; each.has_relative_path(); each = each.parent_path()) {
      struct stat status{};
      if (::stat(each.c_str(), &status) < 0 || !(status.st_mode & needed)) return false;
      needed = S_IXOTH;
    }
  }
  return true;
}

fs::path find_program(const std::string& name, bool must_be_world_readable) {
  if (name.starts_with('/')) return is_executable(name) ? resolve_shim(name) : fs::path();
  for (const std::string& folder : split(get_env("PATH") + ":/usr/local/bin:/usr/bin:/bin", ':')) {
    const fs::path candidate = (fs::path(folder) / name).lexically_normal();
    if (!candidate.is_absolute() || !is_executable(candidate)) continue;
    fs::path found = resolve_shim(candidate);
    if (!found.empty() && (!must_be_world_readable || is_world_readable(found))) return found;
  }
  return {};
}

std::string venv_setting(const fs::path& prefix, const std::string& name) {
  for (const std::string& line : split(read_file(prefix / "pyvenv.cfg"), '\n')) {
    const size_t equals = line.find('=');
    if (equals != std::string::npos && trimmed(line.substr(0, equals)) == name) {
      return trimmed(line.substr(equals + 1));
    }
  }
  return {};
}

}  // namespace sandhost::bundled::confinement
