#include "common/confinement/client/programs.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <array>

#include "common/child_process.hpp"

namespace sandhost::bundled::local {
namespace {

namespace fs = std::filesystem;

constexpr int kShimDeadlineMs = 20000;

bool is_executable(const fs::path& path) {
  std::error_code ignored;
  return ::access(path.c_str(), X_OK) == 0 && fs::is_regular_file(path, ignored);
}

// The usual case by pyenv's own rules, because asking it takes ten times as long as a run.
fs::path pyenv_choice(const fs::path& shim) {
  const fs::path root = shim.parent_path().parent_path();
  std::string version = variable("PYENV_VERSION");
  std::error_code ignored;
  for (fs::path folder = fs::current_path(ignored); version.empty() && folder.has_relative_path();
       folder = folder.parent_path()) {
    version = read_file(folder / ".python-version");
  }
  if (version.empty()) version = read_file(root / "version");
  const fs::path choice = root / "versions" / trimmed(version) / "bin" / shim.filename();
  return is_executable(choice) ? choice : fs::path();
}

fs::path ask_where_it_lives(const fs::path& shim) {
  const bool is_node = shim.filename().string().starts_with("node");
  if (!is_node && !shim.filename().string().starts_with("python")) return shim;
  FdPair output = make_sockets(SOCK_STREAM);
  const ChildProcess child(is_node ? Strings{shim, "-p", "process.execPath"}
                                   : Strings{shim, "-Sc", "import sys; print(sys.executable)"},
                           {-1, output.far.get(), -1}, environ);
  output.far.reset();
  pollfd answered{output.near.get(), POLLIN, 0};
  std::array<char, 4096> text{};
  if (::poll(&answered, 1, kShimDeadlineMs) <= 0 ||
      ::read(output.near.get(), text.data(), text.size() - 1) <= 0) {
    return {};
  }
  const fs::path answer = trimmed(text.data());
  return is_executable(answer) ? answer : fs::path();
}

fs::path see_through(const fs::path& program) {
  std::array<char, 2> start{};
  const Fd file(::open(program.c_str(), O_RDONLY | O_CLOEXEC));
  const bool is_script =
      ::read(file.get(), start.data(), 2) == 2 && start[0] == '#' && start[1] == '!';
  const bool among_shims = program.parent_path().filename() == "shims";
  if (!is_script && !among_shims) return program;
  const fs::path choice = among_shims ? pyenv_choice(program) : fs::path();
  return choice.empty() ? ask_where_it_lives(program) : choice;
}

}  // namespace

bool is_open_to_all(const fs::path& path) {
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

fs::path find_program(const std::string& name, bool open_to_all) {
  if (name.starts_with('/')) return is_executable(name) ? see_through(name) : fs::path();
  for (const std::string& folder : split(variable("PATH") + ":/usr/local/bin:/usr/bin:/bin", ':')) {
    const fs::path candidate = (fs::path(folder) / name).lexically_normal();
    if (!candidate.is_absolute() || !is_executable(candidate)) continue;
    fs::path found = see_through(candidate);
    if (!found.empty() && (!open_to_all || is_open_to_all(found))) return found;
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

}  // namespace sandhost::bundled::local
