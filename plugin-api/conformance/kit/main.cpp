// The program behind `sandhost plugin test`, which runs the conformance suite on one plugin.
#include <CLI/CLI.hpp>
#include <boost/algorithm/string/replace.hpp>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <iostream>
#include <optional>

#include "kit/junit.hpp"
#include "kit/supervisor.hpp"
#include "support/fixture.hpp"

namespace sandhost::testing {
namespace {

// The exit status for a failure of this program, such as a bad argument, and not of a test case.
constexpr int kToolFailure = 125;

struct PluginTestFlags {
  std::string library;
  std::string filter;
  std::string timeout = "2m";
  std::string junit;
  bool slow = false;
  bool in_process = false;
};

void declare_flags(CLI::App& app, PluginTestFlags& flags) {
  app.footer(R"(Examples:
  sandhost plugin test build/libsandhost_acme.so
  sandhost plugin test build/libsandhost_acme.so --options '{region: west}' --filter Isolation
  sandhost plugin test --config sandhost.yaml --backend cluster --junit report.xml

Exits 1 if a case fails, or the plugin cannot start a sandbox.)");
  CLI::Option* library = app.add_option("LIB.so", flags.library, "The plugin's library");
  app.add_option("--options", chosen_backend().options, "The plugin's options")
      ->type_name("YAML")
      ->needs(library);
  app.add_option("--config", chosen_backend().config_file, "Test a backend of this config instead")
      ->type_name("FILE")
      ->excludes(library);
  app.add_option("--backend", chosen_backend().backend, "Which backend (default: the config's)")
      ->type_name("NAME")
      ->excludes(library);
  app.add_option("--filter", flags.filter, "Run only the cases whose name contains this")
      ->type_name("TEXT");
  app.add_flag("--slow", flags.slow, "Also run the cases that take minutes or open 500 sandboxes");
  app.add_option("--junit", flags.junit, "Also write the results to this file, as JUnit XML")
      ->type_name("FILE");
  CLI::Option* timeout =
      app.add_option("--timeout", flags.timeout, "When a case counts as hung (default: 2m)")
          ->type_name("DURATION");
  app.add_flag("--in-process", flags.in_process, "Load the plugin in this process, for a debugger")
      ->excludes(timeout);
  app.add_option(
         "--sandbox-process", sandbox_lookup().sandbox_process,
         "The process to kill to end a sandbox: the start of its command, without the folder")
      ->type_name("TEXT");
  app.add_option("--witness", sandbox_lookup().witness,
                 "A program that takes a host's pid, and prints the ids of its engine objects")
      ->type_name("PROGRAM");
}

std::chrono::milliseconds parse_timeout(const std::string& text) {
  std::chrono::milliseconds timeout{};
  const std::string problem = error_from([&] { timeout = parse_duration(text); });
  if (!problem.empty()) throw std::runtime_error("--timeout: " + problem);
  if (timeout < 1s || timeout > 24h) throw std::runtime_error("--timeout must be from 1s to 24h");
  return timeout;
}

// Makes the library the only backend of a config in `folder`. That must be a file, because some
// cases start the `sandhost` command with it. The options stay out of the file, so that their paths
// are relative to the working folder.
void choose_library(const std::string& library, const ScratchFolder& folder) {
  HostOptions& host = chosen_backend();
  const std::string path =
      nlohmann::json(std::filesystem::absolute(library).lexically_normal()).dump();
  host.backend = "tested";
  host.config_file = folder.write(
      "config.yaml",
      "backends: {tested: {plugin: " + boost::replace_all_copy(path, "${", "$${") + "}}");
  // A case that sets an option of its own replaces `options`, but not these defaults.
  if (host.options.empty()) return;
  host.default_options = path + ":\n  " + boost::replace_all_copy(host.options, "\n", "\n  ");
}

int test_plugin(const PluginTestFlags& flags) {
  const std::chrono::milliseconds timeout = parse_timeout(flags.timeout);
  ::testing::InitGoogleTest();
  std::vector<std::string> cases = list_cases(flags.filter, flags.slow);
  // Every run begins with the one check and ends with the other, so they need only some case.
  if (flags.filter == kStartCheck || flags.filter == kExitCheck) cases = {list_cases("", false)[0]};
  if (cases.empty()) {
    throw std::runtime_error("no case's name holds '" + flags.filter +
                             "'; mind the capitals, and add --slow for a slow one");
  }
  // An empty report finds a bad path now, and keeps an earlier run's from passing for this one's.
  if (!flags.junit.empty()) write_junit(flags.junit, {});
  allow_missing_tools();

  // The queue outlives the folders, so that no signal ends this process before they are removed.
  std::optional<SignalQueue> signals;
  if (!flags.in_process) signals.emplace();
  const TestProcess process;
  const ScratchFolder folder;
  if (!flags.library.empty()) {
    choose_library(flags.library, folder);
  } else if (chosen_backend().config_file.empty()) {
    chosen_backend().config_file = folder.write("config.yaml", "{}");
  }

  Reporter reporter;
  Supervisor supervisor(std::move(cases), timeout, reporter);
  int stop_signal = 0;
  if (signals) {
    stop_signal = supervisor.run(*signals);
  } else {
    supervisor.run_here();
  }
  reporter.print_totals();
  if (!flags.junit.empty()) write_junit(flags.junit, reporter.results());
  if (signals) supervisor.clean_engine(*signals);
  if (stop_signal != 0) return 128 + stop_signal;
  return std::ranges::any_of(reporter.results(), &CaseResult::is_failure) ? 1 : 0;
}

}  // namespace
}  // namespace sandhost::testing

int main(int argc, char** argv) {
  namespace own = sandhost::testing;
  try {
    CLI::App app("Runs the conformance suite on a plugin, and explains each failure.",
                 "sandhost plugin test");
    own::PluginTestFlags flags;
    own::declare_flags(app, flags);
    try {
      app.parse(argc, argv);
      if (app.count("LIB.so") + app.count("--config") + app.count("--backend") == 0) {
        throw CLI::RequiredError("LIB.so, --config or --backend");
      }
    } catch (const CLI::ParseError& error) {
      return app.exit(error) == 0 ? 0 : own::kToolFailure;
    }
    return own::test_plugin(flags);
  } catch (const std::exception& error) {
    std::cerr << "sandhost: " << error.what() << '\n';
    return own::kToolFailure;
  }
}
