#include "common/confinement/client/programs.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <optional>
#include <stdexcept>
#include <string_view>
#include <utility>

#include "common/child_process.hpp"
#include "posix/fd.hpp"
#include "posix/files.hpp"
#include "posix/linux/files.hpp"
#include "posix/process.hpp"
#include "posix/strings.hpp"

namespace sandhost::bundled::confinement {
namespace {

namespace fs = std::filesystem;

constexpr int kOutputTimeoutMs = 20000;

bool is_executable(const std::string& path) {
  struct stat status{};
  return ::access(path.c_str(), X_OK) == 0 && ::stat(path.c_str(), &status) == 0 &&
         S_ISREG(status.st_mode);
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

// Returns what the program prints, or nothing if it falls silent for too long.
std::optional<std::string> output_of(const Strings& command, char** environment) {
  SocketPair pipe = make_socket_pair(SOCK_STREAM);
  const ChildProcess child(command, {-1, pipe.far.get(), -1}, environment);
  pipe.far.reset();
  std::string output;
  std::array<char, 16384> block{};
  for (pollfd more{pipe.near.get(), POLLIN, 0}; ::poll(&more, 1, kOutputTimeoutMs) > 0;) {
    const ssize_t count = ::read(pipe.near.get(), block.data(), block.size());
    if (count <= 0) return output;
    output.append(block.data(), static_cast<size_t>(count));
  }
  child.kill();
  return std::nullopt;
}

fs::path ask_shim_for_executable(const fs::path& shim) {
  const bool is_node = shim.filename().string().starts_with("node");
  const Strings command = is_node ? Strings{shim, "-p", "process.execPath"}
                                  : Strings{shim, "-Sc", "import sys; print(sys.executable)"};
  const fs::path answer = trimmed(output_of(command, environ).value_or(""));
  return is_executable(answer) ? answer : fs::path();
}

// Finds the program in rustup's default toolchain, without starting rustup. A proxy could not work
// in a sandbox, which has neither rustup's settings nor the credentials that lie beside the proxy.
fs::path resolve_rustup_proxy(const fs::path& proxy) {
  const std::string named_home = get_env("RUSTUP_HOME");
  const fs::path home = named_home.empty() ? get_env("HOME") + "/.rustup" : named_home;
  std::string toolchain = get_env("RUSTUP_TOOLCHAIN");
  for (const std::string& line : split(read_file(home / "settings.toml"), '\n')) {
    if (toolchain.empty() && line.starts_with("default_toolchain") && contains(line, "\""))
      toolchain = split(line + " ", '"').at(1);
  }
  // A toolchain's name may leave out the platform, as `stable` does.
  Strings names{toolchain};
  for (const std::string& name : list_folder(home / "toolchains")) {
    if (name.starts_with(toolchain + "-") && !name.starts_with(toolchain + "-20"))
      names.push_back(name);
  }
  for (const std::string& name : names) {
    const fs::path program = home / "toolchains" / name / "bin" / proxy.filename();
    if (is_executable(program)) return real_path(program.parent_path()) / proxy.filename();
  }
  return {};
}

bool is_script(const std::string& program) {
  std::array<char, 2> start{};
  const Fd file(::open(program.c_str(), O_RDONLY | O_CLOEXEC));
  return ::read(file.get(), start.data(), 2) == 2 && start[0] == '#' && start[1] == '!';
}

std::string resolve_shim(const std::string& program) {
  const std::string folder = program.substr(0, program.rfind('/') + 1);
  const std::string rustup = folder + "rustup";
  if (std::error_code ignored;
      ::access(rustup.c_str(), F_OK) == 0 && fs::equivalent(program, rustup, ignored)) {
    return resolve_rustup_proxy(program);
  }
  const bool among_shims = folder.ends_with("/shims/");
  if (among_shims) {
    if (const fs::path choice = resolve_pyenv_shim(program); !choice.empty()) return choice;
  }
  // Only Python and node can say where they are, so any other shim is returned as it is.
  const bool can_say =
      program.starts_with(folder + "python") || program.starts_with(folder + "node");
  if (can_say && (among_shims || is_script(program))) return ask_shim_for_executable(program);
  return program;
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

Strings program_folders() {
  Strings folders;
  for (const std::string& each : split(get_env("PATH") + ":/usr/local/bin:/usr/bin:/bin", ':')) {
    std::string folder = fs::path(each + "/").lexically_normal();
    if (folder.starts_with('/') && std::ranges::count(folders, folder) == 0)
      folders.push_back(std::move(folder));
  }
  return folders;
}

std::string find_program(const std::string& name, bool must_be_world_readable,
                         const Strings& folders) {
  if (name.starts_with('/')) return is_executable(name) ? resolve_shim(name) : "";
  for (const std::string& folder : folders) {
    const std::string candidate = normal_path(folder + name);
    if (!is_executable(candidate)) continue;
    std::string found = resolve_shim(candidate);
    const std::string_view place = std::string_view(found).substr(0, found.rfind('/'));
    if (place.ends_with("/shims") || place == "/snap/bin") continue;
    if (!found.empty() && (!must_be_world_readable || is_world_readable(found))) return found;
  }
  return {};
}

std::string normal_path(std::string path) {
  // Parsing a path is slow, and few need it.
  if (!contains(path, "/.") && !contains(path, "//")) return path;
  return fs::path(path).lexically_normal();
}

std::string output_of_system_program(Strings command) {
  const std::string name = command.at(0);
  for (const std::string folder : {"/usr/bin/", "/bin/"}) {
    command[0] = folder + name;
    if (!is_executable(command[0])) continue;
    if (auto output = output_of(command, c_str_array({}).data())) return std::move(*output);
    throw std::runtime_error(command[0] + " did not end in time");
  }
  throw std::runtime_error(name + " is not installed");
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
