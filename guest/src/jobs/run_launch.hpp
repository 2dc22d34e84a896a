// Turns the host's request for a run into a command line, or into a message for a driver.
#pragma once

#include <string>

#include "jobs/sandbox_state.hpp"
#include "processes/driver_connection.hpp"
#include "processes/process_manager.hpp"
#include "protocol/protocol.hpp"

namespace sandhost::guest {

// Returns whether the run is a cell, which shares an interpreter with the session's other cells.
bool is_cell(const protocol::Run& run);

// Returns whether a driver runs the code. Every cell has one. Of scripts, only Python's are sent
// to one, and any other interpreter reads the script's file itself.
bool uses_driver(const protocol::Run& run);

// What "{file}" and "{build}" stand for in a language's commands.
struct ScriptPaths {
  std::string file;
  std::string build;
};

// Returns how to start one of the commands of a language whose scripts need no driver.
LaunchSpec script_launch(const Strings& command, const protocol::Run& run, const ScriptPaths& paths,
                         const SandboxState& sandbox);

// Changes a script's launch so that a driver is loaded before it, if the script needs that, and
// returns the driver. Such a driver gets no message, and may send `display`, `warning`, `error` and
// `missing`.
protocol::Driver add_script_driver(const protocol::Run& run, LaunchSpec& launch);

// Sends the code to a driver. `file` is the script's name, or the path of the cell's standard
// input. `with_environment` is false if the interpreter was started with the run's variables
// already.
void send_code(DriverConnection& driver, const protocol::Run& run, const std::string& file,
               bool with_environment);

// Lets a held script run, with the run's variables.
void send_go(DriverConnection& driver, const protocol::Run& run);

// Adds the variables by which the code finds its tools. Python's driver needs none, and gets a
// message. Throws JobError if the run's `tools` job has failed.
void add_tool_variables(protocol::Run& run, const SandboxState& sandbox);

}  // namespace sandhost::guest
