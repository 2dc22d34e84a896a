#include "jobs/run_launch.hpp"

#include <cstddef>
#include <string_view>

#include "posix/strings.hpp"
#include "processes/environment.hpp"

namespace sandhost::guest {

bool is_cell(const protocol::Run& run) {
  return run.in_session && !run.as_script && run.language.driver != protocol::Driver::none;
}

bool uses_driver(const protocol::Run& run) {
  return is_cell(run) || run.language.driver == protocol::Driver::python;
}

LaunchSpec script_launch(const protocol::Run& run, const std::string& script,
                         const SandboxState& sandbox) {
  constexpr std::string_view kPlaceholder = "{file}";
  LaunchSpec launch{.arguments = run.language.command,
                    .environment = merge_environment(sandbox.environment, run.environment),
                    .folder = sandbox.workspace.path()};
  launch.arguments.at(0) = sandbox.options.resolve_program(launch.arguments.at(0));
  for (std::string& argument : launch.arguments) {
    const size_t at = argument.find(kPlaceholder);
    if (at != std::string::npos) argument.replace(at, kPlaceholder.size(), script);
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
