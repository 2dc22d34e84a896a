#include "command_line.hpp"

#include <CLI/CLI.hpp>

#include <iostream>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "commands/commands.hpp"
#include "exit_status.hpp"

namespace sandhost::cli {
namespace {

using Subcommand = int (*)(const CliArguments&);

// Builds the parser, whose flags write into one CliArguments.
class CommandLine {
 public:
  // `first` is the first argument, which names the subcommand.
  explicit CommandLine(std::string_view first) : first_(first) {
    app_.set_version_flag("--version", "sandhost " + std::string(version()));
    app_.footer(R"(Examples:
  sandhost run -c 'print(6*7)'
  sandhost run report.py --input sales.csv --output-dir out
  sandhost batch requests.jsonl --jobs 4 > results.jsonl
  sandhost doctor)");
    add_run();
    // Describing the other subcommands would add 0.5 ms to each run.
    if (first_ == "run") return;
    add_batch();
    add_sandbox_flags(add_host_or_server_flags(
        add("shell", "Open an interactive shell in a sandbox", shell,
            "  sandhost shell --dir my/project\n  sandhost shell --language python")));
    add_sandbox_flags(add_host_or_server_flags(add(
                          "mcp", "Serve a sandbox to an MCP client, on standard input and output",
                          serve_mcp, "  sandhost mcp --config sandhost.yaml")))
        .add_option("--max-output-chars", arguments_.max_output_chars,
                    "The most text that one call gives the model; 20000 by default")
        ->type_name("N")
        ->check(CLI::Range(1000, 10000000));
    add_host_flags(add("doctor", "Say whether each backend is usable, and if not, why", doctor,
                       "  sandhost doctor\n  sandhost doctor --backend local --json"))
        .add_flag("--json", arguments_.json, "Print a line of JSON for each backend");
    add_host_flags(
        add("gc", "Remove what dead hosts have left, and sessions past their retention", gc,
            "  sandhost gc --config sandhost.yaml\n  sandhost gc --backend docker --dry-run"))
        .add_flag("--dry-run", arguments_.dry_run, "Only say what would be removed");
    add_sessions_commands();
    app_.add_subcommand("image", "Make and manage the microvm backend's images");
    app_.add_subcommand("serve", "Serve sandboxes to many clients, over gRPC");
    add_policy_check();
    add_plugin_commands();
    add("completion", "Print a script that completes these commands", completion,
        "  source <(sandhost completion bash)")
        .add_option("SHELL", arguments_.language)
        ->check(CLI::IsMember({"bash", "zsh"}));
    add_config_commands();
  }

  int execute(int argc, char** argv) {
    // These subcommands are other programs, which parse their own arguments.
    if (first_ == "image") return image({.passed_through = {argv + 2, argv + argc}});
    if (first_ == "serve") return serve({.passed_through = {argv + 2, argv + argc}});
    if (first_ == "plugin" && argc > 2 && std::string_view(argv[2]) == "test") {
      return plugin_test({.passed_through = {argv + 3, argv + argc}});
    }
    try {
      app_.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
      return app_.exit(error) == 0 ? 0 : kExitFailure;
    }
    if (chosen_) return chosen_(arguments_);
    std::cerr << app_.help();
    return kExitFailure;
  }

 private:
  void add_config_commands() {
    CLI::App& config =
        *app_.add_subcommand("config", "Work with config files")->require_subcommand(1);
    const auto add_with_file = [&](const char* name, const char* summary, Subcommand subcommand,
                                   const char* examples) -> CLI::App& {
      CLI::App& command = add_host_flags(add(name, summary, subcommand, examples, &config));
      command
          .add_option("FILE", arguments_.config,
                      "YAML or JSON (default: the one that would be used)")
          ->excludes("--config");
      return command;
    };
    add_with_file("check", "Report every fault of a config, and the parts that cannot work",
                  config_check, "  sandhost config check sandhost.yaml");
    add_with_file("show", "Print the config that is in force, and where each value came from",
                  config_show, "  sandhost config show production.yaml");
    CLI::App& explain = add_with_file(
        "explain", "Say which backend, limits and policy a request would get, and why",
        config_explain,
        "  sandhost config explain sandhost.yaml --label tenant=acme --client agents\n\n"
        "Exits 1 for a bad config, and 2 if the request would be refused.");
    add_routing_flags(explain);
    explain.add_option("--client", arguments_.client, "One of server.clients")->type_name("NAME");
  }

  void add_plugin_commands() {
    CLI::App& plugin =
        *app_.add_subcommand("plugin", "List, write and test plugins")->require_subcommand(1);
    CLI::App& list = add("list", "Show each plugin's path, version, abilities and options",
                         plugin_list, "  sandhost plugin list --config sandhost.yaml", &plugin);
    list.add_option("NAME", arguments_.file, "Only this plugin, or the library at this path");
    add_config_flag(list).add_flag("--json", arguments_.json,
                                   "Print a line of JSON for each plugin");
    CLI::App& create =
        add("new", "Write a small plugin that works, to start from", plugin_new,
            "  sandhost plugin new acme\n  sandhost plugin new acme --language rust", &plugin);
    create.add_option("NAME", arguments_.file, "Its name, and its folder's")->required();
    create.add_option("-l,--language", arguments_.language, "Default: c")
        ->transform(CLI::IsMember({"c", "c++", "cpp", "rust"}, CLI::ignore_case));
    plugin.add_subcommand("test", "Run the conformance suite on a plugin");
  }

  void add_sessions_commands() {
    CLI::App& sessions =
        *app_.add_subcommand("sessions", "List and delete the sessions in the store")
             ->require_subcommand(1);
    CLI::App& list =
        add("list", "Show every client's durable sessions", sessions_list,
            "  sandhost sessions list\n  sandhost sessions list --snapshots --json", &sessions);
    list.add_flag("--snapshots", arguments_.snapshots, "Show snapshots instead");
    list.add_flag("--json", arguments_.json, "Print a line of JSON for each");
    add_set_flag(add_config_flag(list));
    CLI::App& remove = add("delete", "End a session, and remove it from the store", sessions_delete,
                           "  sandhost sessions delete alice\n"
                           "  sandhost sessions delete alice --client agents --config server.yaml",
                           &sessions);
    remove.add_option("NAME", arguments_.file, "The session's name, or the snapshot's id")
        ->required();
    remove.add_option("--client", arguments_.client, "The server's client that it belongs to")
        ->type_name("NAME");
    remove.add_flag("--snapshot", arguments_.snapshots, "Delete a snapshot instead");
    add_set_flag(add_config_flag(remove));
  }

  void add_policy_check() {
    CLI::App& policy =
        *app_.add_subcommand("policy", "Work with policy files")->require_subcommand(1);
    CLI::App& check = add(
        "check", "Check a policy, or ask it about one request", policy_check,
        "  sandhost policy check policy.yaml\n"
        "  sandhost policy check policy.yaml --binary /usr/bin/curl --url https://example.com/a\n\n"
        "Exits 1 for a bad policy, and 2 if the request would be denied.",
        &policy);
    check.add_option("FILE", arguments_.file, "YAML or JSON, in OpenShell's format")->required();
    PolicyQuestion& question = arguments_.question;
    CLI::Option* binary =
        check.add_option("--binary", question.binary, "The program that asks")->type_name("PATH");
    CLI::Option* url = check.add_option("--url", question.url, "What it asks for")
                           ->type_name("URL")
                           ->needs(binary);
    binary->needs(url);
    check.add_option("--method", question.method, "Default: GET")->type_name("NAME")->needs(url);
  }

  CLI::App& add(const char* name, const char* summary, Subcommand subcommand,
                const std::string& examples, CLI::App* parent = nullptr) {
    CLI::App& added = *(parent ? parent : &app_)->add_subcommand(name, summary);
    added.footer("Examples:\n" + examples)->callback([this, subcommand] { chosen_ = subcommand; });
    return added;
  }

  CLI::App& add_config_flag(CLI::App& to) {
    to.add_option("--config", arguments_.config,
                  "Default: $SANDHOST_CONFIG, then ~/.config/sandhost/config.yaml")
        ->type_name("FILE");
    return to;
  }

  void add_set_flag(CLI::App& to) {
    add_list(to, "--set", "KEY=VALUE", arguments_.config_overrides,
             "Override a key of the config, such as limits.disk=4GiB");
  }

  CLI::App& add_host_flags(CLI::App& to) {
    to.add_option("--backend", arguments_.backend, "The backend to use")->type_name("NAME");
    add_config_flag(to);
    to.add_option("--policy", arguments_.policy, "A policy file, in place of the config's")
        ->type_name("FILE");
    add_set_flag(to);
    to.add_option("--options", arguments_.backend_options, "Overrides the backend's options")
        ->type_name("YAML");
    to.add_flag("-v,--verbose", arguments_.verbose, "Log what the host does");
    return to;
  }

  CLI::App& add_host_or_server_flags(CLI::App& to) {
    add_host_flags(to);
    ServerFlags& flags = arguments_.server;
    add_list(to, "--server", "ADDRESS", flags.addresses,
             "Use the server at unix:PATH or HOST:PORT; repeat it for each replica");
    CLI::Option* server = to.get_option("--server");
    server->each([&to](const std::string& /*address*/) {
      for (const char* local : {"--config", "--policy", "--set", "--options", "--verbose"}) {
        if (to.count(local) == 0) continue;
        throw CLI::ValidationError(std::string(local) +
                                   " is for a local host; only the server's own config applies");
      }
    });
    const auto add_file = [&](const char* name, std::optional<std::string>& path,
                              const char* summary) {
      return to.add_option(name, path, summary)->type_name("FILE")->needs(server);
    };
    add_file("--token-file", flags.token_file, "The client's token (default: $SANDHOST_TOKEN)");
    add_file("--ca", flags.ca, "The authorities to verify the server against, in PEM");
    CLI::Option* certificate =
        add_file("--certificate", flags.certificate, "The client's certificate, in PEM");
    certificate->needs(add_file("--key", flags.key, "Its key, in PEM")->needs(certificate));
    to.add_option("--server-name", flags.server_name, "The name in the server's certificate")
        ->type_name("NAME")
        ->needs(server);
    CLI::Option* tls = to.add_flag_callback(
        "--tls", [&flags] { flags.tls = true; }, "Use TLS even for a socket or a loopback address");
    to.add_flag_callback(
          "--no-tls", [&flags] { flags.tls = false; }, "Send the token and the code unencrypted")
        ->needs(server)
        ->excludes(tls->needs(server));
    return to;
  }

  void add_routing_flags(CLI::App& to) {
    to.add_option(
          "-l,--language", arguments_.language,
          "python, bash, javascript, typescript, c, cpp, go, rust, java, r, or one from the config")
        ->type_name("NAME");
    add_list(to, "--label", "NAME=VALUE", arguments_.labels, "A label for the config's routes");
    to.add_option("--image", arguments_.image, "One of the `images` that the backend lists")
        ->type_name("NAME");
  }

  CLI::App& add_sandbox_flags(CLI::App& to) {
    add_routing_flags(to);
    to.add_option("--memory", arguments_.memory, "A lower memory limit, such as 256MiB")
        ->type_name("SIZE");
    add_list(to, "--input", "PATH", arguments_.inputs,
             "Copy a file or folder into the working folder");
    CLI::Option* folder =
        to.add_option("--dir", arguments_.folder, "Work on this folder, and bring the changes back")
            ->type_name("PATH")
            ->check(CLI::ExistingDirectory.description(""))
            ->excludes("--input");
    to.add_flag("--dry-run", arguments_.dry_run, "With --dir, only list the changes")
        ->needs(folder);
    add_list(to, "-e,--env", "NAME=VALUE", arguments_.env, "Set a variable in the sandbox");
    return to;
  }

  static void add_list(CLI::App& to, const char* name, const char* kind,
                       std::vector<std::string>& values, const char* summary) {
    to.add_option(name, values, summary)->type_name(kind)->allow_extra_args(false);
  }

  void add_run() {
    CLI::App& command =
        add("run", "Run code in a fresh sandbox", run,
            "  sandhost run -c 'print(6*7)'\n"
            "  sandhost run report.py --input sales.csv --output-dir out\n"
            "  sandhost run --dir . --language bash -c 'make test'\n"
            "  sandhost run --server sandboxes.example.com:7070 report.py\n"
            "  echo 'uname -a' | sandhost run - --language bash --timeout 5s --json\n\n"
            "Exits with the code's status: 124 for a timeout, 125 for sandhost's own failure,\n"
            "137 for running out of memory.");
    CLI::Option* file =
        command.add_option("FILE", arguments_.file, "The code, or - for standard input");
    command.add_option("-c", arguments_.code, "The code itself")->type_name("CODE")->excludes(file);
    command.add_option("--timeout", arguments_.timeout, "How long it may run, such as 5s")
        ->type_name("TIME");
    command
        .add_option("--output-dir", arguments_.output_folder, "Save its files and pictures here")
        ->type_name("DIR");
    command.add_flag("--json", arguments_.json, "Print the whole result as JSON");
    add_host_or_server_flags(add_sandbox_flags(command));
  }

  void add_batch() {
    CLI::App& command =
        add("batch", "Run a JSON request a line, and print a result a line, in order", batch,
            "  sandhost batch requests.jsonl --jobs 4 > results.jsonl\n"
            R"~(  echo '{"id": "a", "code": "print(6*7)"}' | sandhost batch -)~");
    command.add_option("FILE", arguments_.file, "JSON Lines, or - for standard input")->required();
    command
        .add_option("-j,--jobs", arguments_.jobs,
                    "How many run at once (default: one for each CPU)")
        ->check(CLI::Range(1, 1024));
    add_host_or_server_flags(command);
  }

  std::string_view first_;
  CLI::App app_{"Runs the code that AI agents write, in a sandbox.", "sandhost"};
  CliArguments arguments_;
  Subcommand chosen_ = nullptr;
};

}  // namespace

int run_command_line(int argc, char** argv) {
  return CommandLine(argc > 1 ? argv[1] : "").execute(argc, argv);
}

}  // namespace sandhost::cli
