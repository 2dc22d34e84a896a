#include "jobs/run_launch.hpp"

#include <cstddef>
#include <string_view>

#include "posix/strings.hpp"
#include "processes/environment.hpp"

namespace sandhost::guest {
namespace {

void fill_in(std::string& argument, std::string_view placeholder, const std::string& value) {
  const size_t at = argument.find(placeholder);
  if (at != std::string::npos) argument.replace(at, placeholder.size(), value);
}

}  // namespace

bool is_cell(const protocol::Run& run) {
  return run.in_session && !run.as_script && run.language.driver != protocol::Driver::none;
}

bool uses_driver(const protocol::Run& run) {
  return is_cell(run) || run.language.driver == protocol::Driver::python;
}

LaunchSpec script_launch(const Strings& command, const protocol::Run& run, const ScriptPaths& paths,
                         const SandboxState& sandbox) {
  LaunchSpec launch{.arguments = command,
                    .environment = merge_environment(sandbox.environment, run.environment),
                    .folder = sandbox.workspace.path()};
  launch.arguments.at(0) = sandbox.options.resolve_program(launch.arguments.at(0));
  for (std::string& argument : launch.arguments) {
    fill_in(argument, "{file}", paths.file);
    if (!paths.build.empty()) fill_in(argument, "{build}", paths.build);
  }
  return launch;
}

void send_code(DriverConnection& driver, const protocol::Run& run, const std::string& file,
               bool with_environment) {
  Strings fields;
  if (run.language.driver == protocol::Driver::python)
    fields.push_back(std::to_string(run.output_limit));
  fields.push_back(file);
  fields.push_back(std::to_string(with_environment ? run.environment.size() : 0));
  if (with_environment) fields.insert(fields.end(), run.environment.begin(), run.environment.end());
  fields.push_back(run.code);
  driver.send(is_cell(run) ? "cell" : "script", fields);
}

}  // namespace sandhost::guest
