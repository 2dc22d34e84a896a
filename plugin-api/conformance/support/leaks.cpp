#include "support/leaks.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <iterator>
#include <map>
#include <sstream>
#include <stdexcept>

#include "support/environment.hpp"

namespace sandhost::testing {
namespace {

namespace fs = std::filesystem;

// Returns what could be read of a folder, since entries in /proc and /sys vanish at any time.
std::vector<fs::path> list(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code gone;
  for (fs::directory_iterator next(folder, gone); !gone && next != fs::directory_iterator();
       next.increment(gone)) {
    entries.push_back(next->path());
  }
  return entries;
}

// Maps each of this process's fds, by its path in /proc, to what it has open.
std::map<fs::path, fs::path> open_fds() {
  std::map<fs::path, fs::path> targets;
  for (const fs::path& fd : list("/proc/self/fd")) {
    std::error_code closed;
    if (const fs::path target = fs::read_symlink(fd, closed); !closed) targets[fd] = target;
  }
  return targets;
}

// A rootless engine may give its sandboxes no cgroup, but still mounts files into them from a
// folder that has the id in its path. The fourth field of a mount is its path in its file system.
bool belongs_to(const fs::path& process, const std::vector<std::string>& ids) {
  const auto has_an_id = [&](const std::string& text) {
    return std::ranges::any_of(ids,
                               [&](const auto& id) { return text.find(id) != std::string::npos; });
  };
  if (has_an_id(read_text(process / "cgroup"))) return true;
  std::istringstream mounts(read_text(process / "mountinfo"));
  for (std::string skipped, source; mounts >> skipped >> skipped >> skipped >> source;
       std::getline(mounts, skipped)) {
    if (has_an_id(source)) return true;
  }
  return false;
}

void add_cgroups(const fs::path& folder, const std::string& mark, std::vector<std::string>& found) {
  for (const fs::path& entry : list(folder)) {
    std::error_code gone;
    if (!fs::is_directory(fs::symlink_status(entry, gone))) continue;
    if (entry.string().find(mark) != std::string::npos) found.push_back("cgroup " + entry.string());
    add_cgroups(entry, mark, found);
  }
}

std::string command_of(pid_t pid) {
  std::string command = read_text("/proc/" + std::to_string(pid) + "/cmdline");
  std::ranges::replace(command, '\0', ' ');
  return command;
}

std::string describe_process(pid_t pid) {
  // The index of `starttime` in /proc/PID/stat, counting from the state, which follows the name.
  constexpr size_t kStartField = 19;
  const fs::path folder = "/proc/" + std::to_string(pid);
  const std::string stat = read_text(folder / "stat");
  std::istringstream after_name(stat.substr(stat.rfind(')') + 1));
  const std::vector<std::string> fields(std::istream_iterator<std::string>(after_name), {});
  if (fields.size() <= kStartField) return "process " + std::to_string(pid) + " has just ended";
  const long age = std::stol(read_text("/proc/uptime")) -
                   (std::stol(fields[kStartField]) / ::sysconf(_SC_CLK_TCK));
  const std::string cgroups = read_text(folder / "cgroup");
  return "process " + std::to_string(pid) + " (state " + fields[0] + ", parent " + fields[1] +
         ", " + std::to_string(age) + "s old): " + command_of(pid).substr(0, 300) +
         "\n    in the cgroup " + cgroups.substr(0, cgroups.find('\n'));
}

}  // namespace

std::vector<pid_t> children_of(pid_t parent) {
  std::vector<pid_t> found;
  for (const fs::path& thread : list("/proc/" + std::to_string(parent) + "/task")) {
    std::istringstream children(read_text(thread / "children"));
    for (pid_t child = 0; children >> child;) found.push_back(child);
  }
  return found;
}

std::vector<pid_t> descendants() {
  std::vector<pid_t> family{::getpid()};
  for (size_t i = 0; i < family.size(); ++i) {
    std::ranges::copy(children_of(family[i]), std::back_inserter(family));
  }
  return {family.begin() + 1, family.end()};
}

SandboxLookup& sandbox_lookup() {
  static SandboxLookup lookup;
  return lookup;
}

std::vector<std::string> engine_objects(pid_t host) {
  if (sandbox_lookup().witness.empty()) return {};
  const ScratchFolder folder;
  const std::string listing = folder.path() / "listing";
  const pid_t witness =
      start_program({sandbox_lookup().witness, std::to_string(host ? host : ::getpid())}, listing);
  int status = 0;
  if (::waitpid(witness, &status, 0) < 0 || status != 0)
    throw std::runtime_error("the witness failed");
  std::istringstream ids(read_text(listing));
  return {std::istream_iterator<std::string>(ids), {}};
}

std::vector<pid_t> processes_with(const std::string& text, pid_t host) {
  std::vector<pid_t> found = descendants();
  const std::vector<std::string> ids = engine_objects(host);
  for (const fs::path& process : ids.empty() ? std::vector<fs::path>() : list("/proc")) {
    if (belongs_to(process, ids)) found.push_back(std::stoi(process.filename()));
  }
  std::erase_if(found, [&](pid_t pid) { return command_of(pid).find(text) == std::string::npos; });
  return found;
}

std::vector<pid_t> processes_running(const std::string& text, pid_t host) {
  std::vector<pid_t> found = processes_with(text, host);
  std::erase_if(found, [&](pid_t pid) {
    return command_of(pid).find(text) >=
           read_text("/proc/" + std::to_string(pid) + "/cmdline").find('\0');
  });
  return found;
}

std::vector<std::string> list_resources(pid_t host) {
  std::vector<std::string> found;
  for (const pid_t pid : descendants()) {
    const std::string command = command_of(pid);
    found.push_back("process " + (command.empty() ? "(not reaped)" : command.substr(0, 60)));
  }
  found.resize(found.size() + list("/proc/self/task").size(), "thread");
  // The fds that predate the cases are left out, because a log's name changes when it is rotated.
  static const auto inherited = open_fds();
  for (const auto& [fd, target] : open_fds()) {
    if (!inherited.contains(fd)) found.push_back("fd " + target.string());
  }
  std::istringstream mounts(read_text("/proc/self/mounts"));
  for (std::string line; std::getline(mounts, line);) found.push_back("mount " + line);
  add_cgroups("/sys/fs/cgroup", "/sandhost-" + std::to_string(host ? host : ::getpid()) + "-",
              found);
  for (const fs::path& file : list(fs::temp_directory_path())) {
    found.push_back("file " + file.string());
  }
  std::ranges::sort(found);
  return found;
}

std::string describe_what_is_left(pid_t host) {
  std::string text = "What is left:\n";
  for (const std::string& id : engine_objects(host)) text += "  the engine's object " + id + "\n";
  for (const pid_t pid : processes_with("", host)) text += "  " + describe_process(pid) + "\n";
  return text;
}

}  // namespace sandhost::testing
