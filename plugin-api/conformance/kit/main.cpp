// The program behind `sandhost plugin test`, which runs the conformance suite on one plugin.
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <nlohmann/json.hpp>

#include <csignal>
#include <iostream>

#include "kit/reporter.hpp"
#include "support/fixture.hpp"

namespace sandhost::testing {
namespace {

// The exit status for a failure of this program, such as a bad argument, and not of a test case.
constexpr int kToolFailure = 125;

struct PluginTestFlags {
  std::string library;
  std::string options = "{}";
  std::string filter;
  bool slow = false;
};

void declare_flags(CLI::App& app, PluginTestFlags& flags) {
  app.footer(R"(Examples:
  sandhost plugin test build/libsandhost_acme.so
  sandhost plugin test build/libsandhost_acme.so --options '{region: west}' --filter Isolation
  sandhost plugin test --config sandhost.yaml --backend cluster

Exits 1 if a case fails, or the plugin cannot start a sandbox.)");
  CLI::Option* library = app.add_option("LIB.so", flags.library, "The plugin's library");
  app.add_option("--options", flags.options, "The plugin's options, with absolute paths")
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
  app.add_option(
         "--sandbox-process", sandbox_lookup().sandbox_process,
         "The process to kill to end a sandbox: the start of its command, without the folder")
      ->type_name("TEXT");
  app.add_option("--witness", sandbox_lookup().witness,
                 "A program that takes a host's pid, and prints the ids of its engine objects")
      ->type_name("PROGRAM");
}

// Returns the text of a config for the plugin under test. The config must be written to a file,
// because some cases start the `sandhost` command with it.
std::string config_for(const PluginTestFlags& flags) {
  if (flags.library.empty()) return "{}";
  std::string options = "\n" + flags.options;
  for (size_t at = 0; (at = options.find('\n', at)) != std::string::npos;)
    options.insert(++at, 6, ' ');
  return "backends:\n  tested:\n    plugin: " +
         nlohmann::json(std::filesystem::absolute(flags.library).lexically_normal()).dump() +
         "\n    options:" + options + "\n";
}

// Installs signal handlers that explain a crash before the process dies of it.
void report_crashes() {
  for (const int number : {SIGSEGV, SIGBUS, SIGABRT, SIGILL, SIGFPE}) {
    struct sigaction action{};
    action.sa_flags = static_cast<int>(SA_RESETHAND);
    action.sa_handler = [](int caught) {
      constexpr std::string_view kMessage =
          "CRASHED\n    why   A plugin runs in the host's process, so its crash ends the test. "
          "Run this command under gdb, with --filter.\n";
      std::ignore = ::write(STDOUT_FILENO, kMessage.data(), kMessage.size());
      std::ignore = ::raise(caught);
    };
    ::sigaction(number, &action, nullptr);
  }
}

// Prints what the backend claims. Returns false, with the reason printed, if it cannot run code.
bool print_claims() {
  HostOptions options = chosen_backend();
  options.warm = false;
  BackendReport report;
  const std::string refusal = error_from([&] { report = Host(options).diagnose(options.backend); });
  if (!report.usable) {
    std::cout << "The plugin cannot run code, so no case was tried: " << refusal << report.problem
              << '\n';
    return false;
  }
  std::cout << "Testing " << report.plugin << ", which claims:\n  isolation: " << report.isolation
            << '\n';
  for (const std::string& ability : report.abilities) std::cout << "  " << ability << '\n';
  for (const auto& [limit, how] : report.limits)
    std::cout << "  limit on " << limit << ": " << how << '\n';
  std::cout << '\n';
  return true;
}

int test_plugin(const PluginTestFlags& flags) {
  ::testing::InitGoogleTest();
  GTEST_FLAG_SET(filter, "*" + flags.filter + "*" + (flags.slow ? "" : "-Slow*:*.Slow*"));
  ::testing::TestEventListeners& listeners = ::testing::UnitTest::GetInstance()->listeners();
  delete listeners.Release(listeners.default_result_printer());
  listeners.Append(new Reporter);
  report_crashes();
  allow_missing_tools();

  const TestProcess process;
  const ScratchFolder folder;
  if (chosen_backend().config_file.empty()) {
    chosen_backend().config_file = folder.write("config.yaml", config_for(flags));
  }
  if (!print_claims()) return 1;
  const int status = RUN_ALL_TESTS();
  if (::testing::UnitTest::GetInstance()->test_to_run_count() > 0) return status;
  throw std::runtime_error("no case's name holds '" + flags.filter +
                           "'; mind the capitals, and add --slow for a slow one");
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
