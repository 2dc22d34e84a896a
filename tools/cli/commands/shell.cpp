// `sandhost shell`.
#include <termios.h>
#include <unistd.h>

#include <sandhost/host.hpp>
#include <sandhost/text.hpp>

#include <algorithm>
#include <future>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "commands/commands.hpp"
#include "console.hpp"
#include "exit_status.hpp"
#include "files.hpp"
#include "posix/process.hpp"
#include "relay.hpp"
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

  catch_signals();
  const Host host(host_options(arguments, false));
  Operation opening = host.start(sandbox_options(arguments));
  relay(opening, false);
  const Result& opened = opening.wait();
  if (!opened.ok()) return report_result(opened);
  const Session session = host.adopt_session(opened);
  for (File& file : inputs) {
    Operation upload = session.start(
        WriteFile{.path = file.path, .content = std::move(file.content), .mode = file.mode});
    relay(upload, false);
    if (stop_signal()) return signal_exit_status();
    require_ok(upload.wait());
  }

  std::optional<RawTerminal> raw;
  if (is_interactive) {
    const bool has_terminal = backend_has_terminal(host, opened.backend);
    if (stop_signal()) return signal_exit_status();
    print_message("in a sandbox on backend " + opened.backend + " (" + opened.isolation +
                  "); Ctrl-D leaves it, and its files go");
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
  relay(operation, true);
  raw.reset();
  return report_result(operation.wait());
}

}  // namespace sandhost::cli
