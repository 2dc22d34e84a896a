// The subcommands, which docs/command-line.md describes. Each returns the process's exit status, or
// throws an exception whose message is printed. Most are defined in the file of the same name.
#pragma once

#include "arguments.hpp"

namespace sandhost::cli {

// Runs one piece of code in a fresh sandbox.
int run(const CliArguments& arguments);
// Runs a file of JSON requests, and prints their results in the same order.
int batch(const CliArguments& arguments);
// Connects the standard streams to a shell or an interpreter in a new session.
int shell(const CliArguments& arguments);
// Serves a session to an MCP client on standard input and output.
int serve_mcp(const CliArguments& arguments);
// Reports whether each backend is usable.
int doctor(const CliArguments& arguments);
// Removes what dead hosts have left in the backends, and what the session store need not keep.
int gc(const CliArguments& arguments);
// These two, in sessions.cpp, show and remove the sessions and snapshots in the store.
int sessions_list(const CliArguments& arguments);
int sessions_delete(const CliArguments& arguments);
// These two, in config.cpp, print the config that is in force, and what it does with one request.
int config_show(const CliArguments& arguments);
int config_explain(const CliArguments& arguments);
// Checks a policy, or asks it about one request.
int policy_check(const CliArguments& arguments);
// Describes the plugins that can be found.
int plugin_list(const CliArguments& arguments);
// Writes the project of a new plugin.
int plugin_new(const CliArguments& arguments);
// Prints the completion script for a shell.
int completion(const CliArguments& arguments);

// These subcommands, in external.cpp, replace this process with another program.
int config_check(const CliArguments& arguments);
int image(const CliArguments& arguments);
int serve(const CliArguments& arguments);
int plugin_test(const CliArguments& arguments);

}  // namespace sandhost::cli
