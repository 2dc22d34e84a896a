#include "mcp/renderer.hpp"

#include <sandhost/text.hpp>

#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <system_error>
#include <utility>
#include <vector>

#include "install_prefix.hpp"
#include "posix/files.hpp"
#include "posix/portability.hpp"
#include "posix/process.hpp"

namespace sandhost::cli::mcp {
namespace {

constexpr int kRendererPatienceMilliseconds = 60000;

// The system's Python is first, because a venv on the PATH may be one that code has changed.
Strings find_pythons(const std::string& untrusted_folder) {
  const std::string untrusted = untrusted_folder.empty() ? "" : real_path(untrusted_folder);
  Strings found;
  for (const std::string& folder : split("/usr/bin:" + get_env("PATH"), ':')) {
    const std::string python = folder + "/python3";
    const bool is_exposed = !untrusted.empty() && (is_within(folder, untrusted) ||
                                                   is_within(real_path(folder), untrusted) ||
                                                   is_within(real_path(python), untrusted));
    if (folder.starts_with('/') && !is_exposed && ::access(python.c_str(), X_OK) == 0) {
      found.push_back(python);
    }
  }
  return found;
}

// Returns the new process, or zero. Its own process group keeps a Ctrl-C from ending it early.
pid_t spawn_renderer(const std::string& python, const Fd& input, const Fd& output) {
  const Strings arguments{python, "-I", "-S",
                          install_prefix() / "lib/sandhost/sandhost-render.pyz"};
  const std::vector<char*> pointers = c_str_array(arguments);
  posix_spawn_file_actions_t actions{};
  posix_spawnattr_t attributes{};
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawnattr_init(&attributes);
  ::posix_spawn_file_actions_adddup2(&actions, input.get(), STDIN_FILENO);
  ::posix_spawn_file_actions_adddup2(&actions, output.get(), STDOUT_FILENO);
  close_fds_on_spawn(actions, STDERR_FILENO + 1);
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  pid_t process = 0;
  const int failure =
      ::posix_spawn(&process, python.c_str(), &actions, &attributes, pointers.data(), environ);
  ::posix_spawnattr_destroy(&attributes);
  ::posix_spawn_file_actions_destroy(&actions);
  return failure == 0 ? process : 0;
}

}  // namespace

Renderer::Renderer(std::optional<size_t> max_chars, const std::string& untrusted_folder)
    : max_chars_(max_chars), pythons_(find_pythons(untrusted_folder)) {
  if (!start()) {
    throw Error(ErrorCode::misconfigured,
                "`sandhost mcp` needs Python 3.10 or later, as python3 in /usr/bin or on the PATH "
                "outside --dir; install the package python3");
  }
}

bool Renderer::start() {
  for (const std::string& python : pythons_) {
    Pipe requests = make_pipe();
    Pipe replies = make_pipe();
    process_ = spawn_renderer(python, requests.read, replies.write);
    replies.write.reset();
    requests_ = std::move(requests.write);
    replies_ = std::move(replies.read);
    if (read_reply().is_array()) return true;
    stop();
  }
  return false;
}

void Renderer::stop() {
  requests_.reset();
  replies_.reset();
  const pid_t process = std::exchange(process_, 0);
  if (process == 0) return;
  ::kill(-process, SIGKILL);
  while (::waitpid(process, nullptr, 0) < 0 && errno == EINTR) {
  }
}

// Returns something other than an array if the process has ended or is silent for too long.
Json Renderer::read_reply() const {
  std::string line;
  std::array<char, 65536> buffer{};
  while (!line.ends_with('\n')) {
    pollfd readable{replies_.get(), POLLIN, 0};
    const int ready = ::poll(&readable, 1, kRendererPatienceMilliseconds);
    const ssize_t count = ready > 0 ? ::read(replies_.get(), buffer.data(), buffer.size()) : ready;
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return nullptr;
    line.append(buffer.data(), static_cast<size_t>(count));
  }
  return Json::parse(line, nullptr, false);
}

Json Renderer::ask(Json request) {
  if (max_chars_) request["max_chars"] = *max_chars_;
  const std::string line = serialize(request) + "\n";
  // The second attempt is for a process that something else has killed since the last call.
  for (int attempt = 0; attempt < 2 && (process_ != 0 || start()); ++attempt) {
    try {
      write_all(requests_.get(), line, "the renderer");
      if (Json reply = read_reply(); reply.is_array()) return reply;
      stop();
    } catch (const std::system_error&) {
      stop();
    }
  }
  return Json::array({text_block(
      "the call has run, but its output cannot be shown, because the renderer failed; the "
      "server's log has the cause")});
}

Json Renderer::render(const Result& result) {
  return ask(
      {{"result", to_json(result, Bytes::omit)}, {"stdout", result.out}, {"stderr", result.err}});
}

Json Renderer::render_file(const std::string& text, size_t offset) {
  return ask({{"file", text}, {"offset", offset}});
}

Json Renderer::render_listing(const std::string& text) {
  return ask({{"listing", text}});
}

}  // namespace sandhost::cli::mcp
