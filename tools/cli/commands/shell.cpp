// `sandhost shell`.
#include <termios.h>
#include <unistd.h>

#include <sandhost/host.hpp>
#include <sandhost/text.hpp>

#include <algorithm>
#include <future>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "commands/commands.hpp"
#include "console.hpp"
#include "exit_status.hpp"
#include "files.hpp"
#include "own_folder.hpp"
#include "posix/process.hpp"
#include "relay.hpp"
#include "server_connection.hpp"
#include "signals.hpp"

namespace sandhost::cli {
namespace {

// Keeps the terminal in raw mode while it lives, so that even Ctrl-C reaches the sandbox as a key.
class RawTerminal {
 public:
  RawTerminal() {
    ::tcgetattr(STDIN_FILENO, &saved_);
    termios raw = saved_;
    ::cfmakeraw(&raw);
    ::tcsetattr(STDIN_FILENO, TCSADRAIN, &raw);
  }
  RawTerminal(const RawTerminal&) = delete;
  RawTerminal& operator=(const RawTerminal&) = delete;
  ~RawTerminal() { ::tcsetattr(STDIN_FILENO, TCSADRAIN, &saved_); }

 private:
  termios saved_{};
};

std::vector<std::string> program_for(const std::string& name, bool is_interactive) {
  const std::string language = canonical_language(name);
  if (language == "python") {
    return is_interactive ? std::vector<std::string>{"python3", "-qi"}
                          : std::vector<std::string>{"python3"};
  }
  if (language == "javascript") {
    return is_interactive ? std::vector<std::string>{"node", "-i"}
                          : std::vector<std::string>{"node"};
  }
  if (!language.empty() && language != "bash") {
    throw Error(ErrorCode::bad_request, "a shell's --language is bash, python or javascript");
  }
  const std::string flags = is_interactive ? " -i" : "";
  return {"sh", "-c",
          "command -v bash >/dev/null && exec bash --norc" + flags + "; exec sh" + flags};
}

// Only closing the host can cancel diagnose(), so it runs on another thread while this one watches
// for a signal.
bool backend_has_terminal(const Host& host, const std::string& backend) {
  auto report = std::async(std::launch::async, [&] { return host.diagnose(backend); });
  while (report.wait_for(Duration(100)) != std::future_status::ready) {
    if (stop_signal()) host.close();
  }
  return !stop_signal() && std::ranges::count(report.get().abilities, "terminal") > 0;
}

}  // namespace

int shell(const CliArguments& arguments) {
  const bool is_interactive = ::isatty(STDIN_FILENO) && ::isatty(STDOUT_FILENO);
  Command command{.arguments = program_for(arguments.language, is_interactive),
                  .background = true,
                  .keeps_session = true};
  std::vector<File> inputs = read_inputs(arguments.inputs);
  std::optional<OwnFolder> folder;
  if (!arguments.folder.empty()) folder.emplace(arguments);

  catch_signals();
  const Host host(host_or_server_options(arguments, false));
  const Result opened = open_until_signal(host, sandbox_options(arguments));
  if (!opened.ok()) return report_result(opened);
  const Session session = host.adopt_session(opened);
  for (File& file : inputs) {
    Operation upload = session.start(
        WriteFile{.path = file.path, .content = std::move(file.content), .mode = file.mode});
    relay(upload, false);
    if (stop_signal()) return signal_exit_status();
    require_ok(upload.wait());
  }
  try {
    if (folder) folder->copy_in(session);
  } catch (const Error& error) {
    return report_result({.status = error.status(), .error = error.failure()});
  }

  std::optional<RawTerminal> raw;
  if (is_interactive) {
    const bool has_terminal = backend_has_terminal(host, opened.backend);
    if (stop_signal()) return signal_exit_status();
    print_message(
        "in a sandbox on backend " + opened.backend + " (" + opened.isolation +
        "); Ctrl-D leaves it, and its " +
        (folder && !arguments.dry_run ? "changes stay in " + arguments.folder : "files go"));
    command.env["PS1"] = "sandbox:$PWD\\$ ";
    if (has_terminal) {
      if (const std::string kind = get_env("TERM"); !kind.empty()) command.env["TERM"] = kind;
      command.terminal = terminal_size();
      raw.emplace();
    } else {
      print_message(
          "this backend has no terminal, so there is no line editing, and Ctrl-C ends the shell");
    }
  }
  Operation operation = session.start(std::move(command), {.input = true, .output = true});
  {
    const std::jthread syncing =
        folder && is_interactive ? folder->keep_syncing(session) : std::jthread();
    relay(operation, true);
    raw.reset();
  }
  Result& result = operation.wait();
  const bool is_saved = !folder || folder->copy_out(session, result);
  const int status = report_result(result);
  return is_saved ? status : kExitFailure;
}

}  // namespace sandhost::cli
