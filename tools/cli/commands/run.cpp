// `sandhost run`.
#include <unistd.h>

#include <sandhost/host.hpp>
#include <sandhost/text.hpp>

#include <algorithm>
#include <array>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

#include "commands/commands.hpp"
#include "console.hpp"
#include "exit_status.hpp"
#include "files.hpp"
#include "own_folder.hpp"
#include "posix/portability.hpp"
#include "posix/strings.hpp"
#include "relay.hpp"
#include "server_connection.hpp"
#include "signals.hpp"

namespace sandhost::cli {
namespace {

constexpr size_t kMaxCodeBytes = size_t{16} << 20;

struct Extension {
  std::string_view suffix;
  std::string_view language;
};

constexpr auto kExtensions = std::to_array<Extension>({
    {".sh", "bash"},
    {".bash", "bash"},
    {".js", "javascript"},
    {".cjs", "javascript"},
    {".mjs", "javascript"},
    {".ts", "typescript"},
    {".cts", "typescript"},
    {".mts", "typescript"},
    {".c", "c"},
    {".cc", "cpp"},
    {".cpp", "cpp"},
    {".cxx", "cpp"},
    {".go", "go"},
    {".rs", "rust"},
    {".java", "java"},
    {".r", "r"},
});

// Returns the language that the file's extension implies, or an empty string for the default one.
std::string language_of(const std::string& file) {
  const std::string extension = lower_case(std::filesystem::path(file).extension().string());
  const auto* found = std::ranges::find(kExtensions, extension, &Extension::suffix);
  return found == kExtensions.end() ? "" : std::string(found->language);
}

Request make_request(const CliArguments& arguments) {
  if (!arguments.code && arguments.file.empty() && ::isatty(STDIN_FILENO)) {
    throw Error(ErrorCode::bad_request,
                "give a FILE, -c CODE, or - to read the code from standard input");
  }
  OpenSession sandbox = sandbox_options(arguments);
  Request request{
      .language = sandbox.language.empty() ? language_of(arguments.file) : sandbox.language,
      .backend = sandbox.backend,
      .image = sandbox.image,
      .limits = sandbox.limits,
      .env = std::move(sandbox.env),
      .labels = std::move(sandbox.labels)};
  if (arguments.timeout) request.timeout = parse_duration(*arguments.timeout);
  request.code = arguments.code
                     ? *arguments.code
                     : read_input(arguments.file.empty() ? "-" : arguments.file, kMaxCodeBytes);
  request.files = read_inputs(arguments.inputs);
  return request;
}

// Runs the code on a Host or in a Session, with its output going to the standard streams.
Result run_code(const auto& runner, Request request, const CliArguments& arguments) {
  const bool code_came_on_input =
      !arguments.code && (arguments.file.empty() || arguments.file == "-");
  const bool pass_input = !code_came_on_input && may_read_stdin();
  Operation operation = runner.start(
      std::move(request),
      {.input = pass_input, .output = !arguments.json, .output_only = !arguments.json});
  relay(operation, pass_input);
  return std::move(operation).wait();
}

// The changes can come back only after the code has ended, so the sandbox must be a session's.
Result run_on_folder(const Host& host, Request request, const CliArguments& arguments,
                     bool& is_saved) {
  OwnFolder folder(arguments);
  OpenSession options = sandbox_options(arguments);
  options.language = request.language;
  Result opened = open_until_signal(host, std::move(options));
  if (!opened.ok()) return opened;
  const Session session = host.adopt_session(opened);
  try {
    folder.copy_in(session);
  } catch (const Error& error) {
    return {.status = error.status(), .error = error.failure()};
  }
  request.as_script = true;
  request.omits_files = !arguments.json && arguments.output_folder.empty();
  Result result = run_code(session, std::move(request), arguments);
  result.session.clear();
  is_saved = folder.copy_out(session, result);
  return result;
}

}  // namespace

int run(const CliArguments& arguments) {
  // One run's threads take turns, so a heap for each would only cost the time to map it.
  use_one_heap();
  Request request = make_request(arguments);
  if (!arguments.output_folder.empty()) prepare_output_folder(arguments.output_folder);

  catch_signals();
  const Host host(host_or_server_options(arguments, false));
  bool is_saved = true;
  const Result result = arguments.folder.empty()
                            ? run_code(host, std::move(request), arguments)
                            : run_on_folder(host, std::move(request), arguments, is_saved);

  if (arguments.json && !write_stdout(to_json(result) + "\n")) return kExitFailure;
  const int status = report_result(result, arguments.json);
  if (!arguments.output_folder.empty()) {
    is_saved &= save_outputs(result, arguments.output_folder);
  } else if (const size_t made = result.files.size() + result.displays.size();
             made > 0 && !arguments.json) {
    print_message("the code made " + std::to_string(made) +
                  " file(s) or picture(s); --output-dir DIR would keep them");
  }
  return is_saved ? status : kExitFailure;
}

}  // namespace sandhost::cli
