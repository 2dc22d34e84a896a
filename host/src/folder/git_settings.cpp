#include "folder/git_settings.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <filesystem>
#include <string_view>
#include <system_error>

#include "posix/fd.hpp"
#include "posix/files.hpp"
#include "posix/process.hpp"
#include "runtime/scope_exit.hpp"

namespace sandhost::detail {
namespace {

namespace fs = std::filesystem;

constexpr int kGitTimeoutMilliseconds = 30000;

// A key whose value is a command ends in one of these.
constexpr auto kCommandEndings = std::to_array<std::string_view>(
    {"askpass", ".clean", "cmd", "command", ".driver", "editor", ".external", "filter",
     ".fsmonitor", "gitproxy", ".helper", ".pager", ".path", ".process", ".program", "pack",
     ".smudge", ".textconv"});
// These programs run the file that is named after them.
constexpr auto kInterpreters = std::to_array<std::string_view>(
    {".", "bash", "dash", "env", "exec", "node", "perl", "ruby", "sh", "source", "zsh"});

// A project's own folders are often on the PATH, as a venv's are.
std::string find_git(const std::string& untrusted) {
  for (const std::string& folder : split(get_env("PATH"), ':')) {
    std::string git = real_path(folder + "/git");
    const bool is_trusted = folder.starts_with('/') && !is_within(folder, untrusted) &&
                            !is_within(real_path(folder), untrusted) && !is_within(git, untrusted);
    if (is_trusted && ::access(git.c_str(), X_OK) == 0) return folder + "/git";
  }
  return {};
}

// The caller may itself be a hook, whose variables would point git at another repository.
Strings environment_for_git() {
  Strings variables;
  for (char** entry = environ; *entry; ++entry) {
    const std::string_view text = *entry;
    if (!text.starts_with("GIT_") || text.starts_with("GIT_CONFIG_")) variables.emplace_back(text);
  }
  return variables;
}

// Returns what git prints. Neither command that is used here runs a hook or any other program.
std::string ask_git(const std::string& program, const std::string& folder,
                    const Strings& question) {
  if (program.empty()) return {};
  Strings arguments{program, "-C", folder, "-c", "safe.directory=*"};
  arguments.insert(arguments.end(), question.begin(), question.end());
  Pipe output = make_pipe();
  posix_spawn_file_actions_t actions{};
  ::posix_spawn_file_actions_init(&actions);
  const ScopeExit release([&] { ::posix_spawn_file_actions_destroy(&actions); });
  ::posix_spawn_file_actions_adddup2(&actions, output.write.get(), STDOUT_FILENO);
  ::posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  ::posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  pid_t git = 0;
  const int failure =
      ::posix_spawn(&git, program.c_str(), &actions, nullptr, c_str_array(arguments).data(),
                    c_str_array(environment_for_git()).data());

  if (failure != 0) throw std::system_error(failure, std::generic_category(), "cannot start git");
  const ScopeExit reap([git] {
    while (::waitpid(git, nullptr, 0) < 0 && errno == EINTR) {
    }
  });
  output.write.reset();

  std::string text;
  for (pollfd readable{output.read.get(), POLLIN, 0};;) {
    const int ready = ::poll(&readable, 1, kGitTimeoutMilliseconds);
    if (ready == 0) {
      ::kill(git, SIGKILL);
      throw std::system_error(ETIMEDOUT, std::generic_category(), "git config in " + folder);
    }
    std::array<char, 4096> piece{};
    const ssize_t count = ready < 0 ? -1 : ::read(readable.fd, piece.data(), piece.size());
    if (count == 0) return text;
    if (count > 0) text.append(piece.data(), count);
  }
}

fs::path resolve_setting(const fs::path& base, const std::string& value) {
  return value.starts_with("~/") ? fs::path(get_env("HOME")) / value.substr(2) : base / value;
}

// Adds the program or the script that `words` runs, if a path names it.
void add_program(const fs::path& top, const Strings& words, Strings& paths) {
  bool follows_interpreter = false;
  for (const std::string& word : words) {
    if (word.starts_with('-') || contains(word, "=")) continue;
    const std::string name = fs::path(word).filename();
    const bool is_interpreter =
        name.starts_with("python") || std::ranges::count(kInterpreters, name) > 0;
    if (contains(word, "/") || (follows_interpreter && !is_interpreter))
      paths.push_back(resolve_setting(top, word));
    // The word may be what follows `$(git rev-parse --show-toplevel)`.
    std::error_code ignored;
    if (word.starts_with('/') && fs::is_regular_file(top.string() + word, ignored))
      paths.push_back(top.string() + word);
    follows_interpreter = is_interpreter;
    if (!is_interpreter) return;
  }
}

void add_command(const fs::path& top, std::string command, Strings& paths) {
  for (char& c : command)
    c = contains("\n!&|()`{}", {&c, 1}) ? ';' : contains("\t\"'", {&c, 1}) ? ' ' : c;
  for (const std::string& part : split(command, ';')) add_program(top, split(part, ' '), paths);
}

bool holds_command(const std::string& key, const std::string& value) {
  if (key.starts_with("alias.") || key.starts_with("submodule.")) return value.starts_with('!');
  return key.starts_with("pager.") ||
         std::ranges::any_of(kCommandEndings,
                             [&](std::string_view end) { return key.ends_with(end); });
}

void add_setting(const fs::path& top, const std::string& scope, const std::string& origin,
                 const std::string& entry, GitSettings& settings) {
  const size_t newline = std::min(entry.find('\n'), entry.size());
  const std::string key = entry.substr(0, newline);
  const std::string value = entry.substr(std::min(newline + 1, entry.size()));
  if (origin.starts_with("file:")) settings.paths.push_back(top / origin.substr(5));
  if (value.empty()) return;
  if (key == "extensions.objectformat" && value == "sha256") {
    settings.hash_bytes = 32;
  } else if (key == "core.hookspath") {
    const fs::path hooks = (resolve_setting(top, value) / "").parent_path();
    // Husky's hooks are in its folder `_`, and run the scripts beside that.
    settings.paths.push_back(hooks.filename() == "_" ? hooks.parent_path() : hooks);
    if ((scope == "global" || scope == "system") && !value.starts_with('/') &&
        !value.starts_with('~'))
      settings.hooks_of_any_repository.push_back(
          (fs::path(value) / "").lexically_normal().parent_path());
  } else if (key.starts_with("include") && key.ends_with(".path") && origin.starts_with("file:")) {
    settings.paths.push_back(resolve_setting((top / origin.substr(5)).parent_path(), value));
  } else if (key == "core.attributesfile" || key == "init.templatedir") {
    settings.paths.push_back(resolve_setting(top, value));
  } else if (holds_command(key, value)) {
    add_command(top, value, settings.paths);
  }
}

void add_listed_settings(const std::string& git, const fs::path& top, Strings arguments,
                         GitSettings& settings) {
  arguments.insert(arguments.end(),
                   {"--includes", "--list", "--null", "--show-scope", "--show-origin"});
  const Strings fields = split(ask_git(git, top, arguments), '\0');
  for (size_t i = 0; i + 2 < fields.size(); i += 3)
    add_setting(top, fields[i], fields[i + 1], fields[i + 2], settings);
}

// Returns the folder that would be the repository of `folder`, whether or not git accepts it.
fs::path own_repository(const fs::path& folder) {
  constexpr std::string_view kPointer = "gitdir: ";
  std::error_code ignored;
  if (fs::is_directory(folder / ".git", ignored)) return folder / ".git";
  if (!fs::is_regular_file(folder / ".git", ignored))
    return fs::exists(folder / "objects", ignored) ? folder : fs::path();
  const std::string text = trimmed(read_file(folder / ".git"));
  return text.starts_with(kPointer) ? folder / text.substr(kPointer.size()) : fs::path();
}

}  // namespace

GitSettings read_git_settings(const std::string& folder, const std::string& untrusted) {
  const std::string git = find_git(untrusted);
  const fs::path home = get_env("HOME");
  const std::string configs = get_env("XDG_CONFIG_HOME");
  GitSettings settings{.paths = {home / ".gitconfig", get_env("GIT_CONFIG_GLOBAL"),
                                 (configs.empty() ? home / ".config" : fs::path(configs)) / "git"}};
  // Without a repository, git prints nothing here. In a bare one, it prints only the first line.
  const Strings places =
      split(ask_git(git, folder, {"rev-parse", "--git-path", "hooks", "--show-toplevel"}), '\n');
  if (!places.empty()) settings.paths.push_back(fs::path(folder) / places[0]);
  const fs::path top = places.size() == 2 ? places[1] : folder;
  add_listed_settings(git, top, {"config"}, settings);
  // Code could break a repository in one run, so that git passes over it, and mend it in the next.
  const fs::path repository = own_repository(folder);
  if (!repository.empty() && (places.size() != 2 || real_path(top) != real_path(folder))) {
    settings.paths.push_back(repository / "hooks");
    add_listed_settings(git, folder, {"config", "--file", repository / "config"}, settings);
  }
  std::erase_if(settings.paths, [](const std::string& path) { return !path.starts_with('/'); });
  return settings;
}

}  // namespace sandhost::detail
