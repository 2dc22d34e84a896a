// The parsed command line, and the host's and the sandbox's options that come from it.
#pragma once

#include <sandhost/host.hpp>
#include <sandhost/policy.hpp>

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

namespace sandhost::cli {

// --server, and the flags that say how to connect to it.
struct ServerFlags {
  // This is empty without --server.
  std::vector<std::string> addresses;
  // These four are the paths of files.
  std::optional<std::string> token_file;
  std::optional<std::string> ca;
  std::optional<std::string> certificate;
  std::optional<std::string> key;
  std::string server_name;
  std::optional<bool> tls;
};

// The arguments of every subcommand. Each uses only the members that command_line.cpp binds for it.
struct CliArguments {
  // The positional argument, which is a file, or the name of a plugin, a session or a snapshot.
  std::string file;
  std::optional<std::string> code;
  std::string config;
  std::string policy;
  std::string backend;
  // The value of --options.
  std::string backend_options;
  std::string client;
  std::string image;
  // --language, or the shell that `completion` is asked about.
  std::string language;
  std::optional<std::string> timeout;
  std::optional<std::string> memory;
  // The values of --set, --env and --label, each still in the form NAME=VALUE.
  std::vector<std::string> config_overrides;
  std::vector<std::string> env;
  std::vector<std::string> labels;
  std::vector<std::string> inputs;
  // The unparsed arguments of a subcommand that is another program.
  std::vector<std::string> passed_through;
  std::string output_folder;
  // The value of --dir.
  std::string folder;
  PolicyQuestion question;
  ServerFlags server;
  std::optional<size_t> max_output_chars;
  // Zero means the default.
  unsigned jobs = 0;
  bool json = false;
  bool dry_run = false;
  // --snapshots, or --snapshot.
  bool snapshots = false;
  bool verbose = false;
};

// Returns the options for a host that logs to standard error. `warm` says whether it makes
// sandboxes ahead. Throws Error for a malformed --set.
HostOptions host_options(const CliArguments& arguments, bool warm);

// Returns the options that --backend, --image, --language, --memory, --env and --label give. Throws
// Error.
OpenSession sandbox_options(const CliArguments& arguments);

}  // namespace sandhost::cli
