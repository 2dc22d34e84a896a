#include "jobs/run_launch.hpp"

#include <cstddef>
#include <string_view>
#include <utility>

#include <sandhost/error_code.hpp>

#include "base/error.hpp"
#include "posix/strings.hpp"
#include "processes/drivers.hpp"
#include "processes/environment.hpp"
#include "protocol/tool_calls.hpp"

namespace sandhost::guest {
namespace {

void fill_in(std::string& argument, std::string_view placeholder, const std::string& value) {
  const size_t at = argument.find(placeholder);
  if (at != std::string::npos) argument.replace(at, placeholder.size(), value);
}

// Returns whether the code has one of the words without which it cannot be an ES module.
bool may_be_module(std::string_view code) {
  for (const std::string_view word : {"import", "export", "await"}) {
    for (size_t at = 0; (at = code.find(word, at)) != std::string_view::npos;) {
      at += word.size();
      if (at == code.size() || code[at] < 'a' || code[at] > 'z') return true;
    }
  }
  return false;
}

// Plain CommonJS needs no help, and nor does a runtime that a config has put in node's place.
bool needs_node_driver(const protocol::Run& run) {
  const protocol::Language& language = run.language;
  return language.driver == protocol::Driver::node &&
         (language.name != "javascript" || (runs_on_node(language) && may_be_module(run.code)));
}

// Makes R read its driver as the user's profile. The driver then reads the real one.
void use_driver_as_profile(Strings& environment) {
  constexpr std::string_view kPrefix = "R_PROFILE_USER=";
  for (std::string& entry : environment) {
    if (entry.starts_with(kPrefix)) entry.insert(0, "SANDHOST_");
  }
  environment.push_back(std::string(kPrefix) + kDriverSourcePath);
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

protocol::Driver add_script_driver(const protocol::Run& run, LaunchSpec& launch) {
  using protocol::Driver;
  if (run.language.driver == Driver::r) {
    use_driver_as_profile(launch.environment);
    return Driver::r;
  }
  if (!needs_node_driver(run)) return Driver::none;
  Strings arguments = driver_command(Driver::node, launch.arguments.at(0));
  arguments.push_back(launch.arguments.at(1));
  launch.arguments = std::move(arguments);
  return Driver::node;
}

void add_tool_variables(protocol::Run& run, const SandboxState& sandbox) {
  using protocol::Driver;
  const std::string& folder = sandbox.tool_folder;
  if (folder.empty()) throw JobError(ErrorCode::refused, "the tools could not be set up");
  const Driver driver = run.language.driver;
  if (driver == Driver::python) return;
  const auto prepend = [&](const std::string& name, const std::string& value, const char* gap) {
    const std::string rest =
        value_in(merge_environment(sandbox.environment, run.environment), name);
    run.environment =
        merge_environment(run.environment, {name + value + (rest.empty() ? "" : gap) + rest});
  };
  if (is_cell(run) && driver != Driver::r) {
    run.environment.push_back("SANDHOST_TOOLS=" + folder);
  } else if (driver == Driver::node) {
    prepend("NODE_OPTIONS=",
            ("--require=\"" + folder + "/").append(protocol::kNodeToolClient) + '"', " ");
  } else {
    prepend("PATH=", (folder + "/").append(protocol::kToolCommands), ":");
  }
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

void send_go(DriverConnection& driver, const protocol::Run& run) {
  Strings fields{std::to_string(run.environment.size())};
  fields.insert(fields.end(), run.environment.begin(), run.environment.end());
  fields.emplace_back(needs_node_driver(run) ? "1" : "");
  driver.send("go", fields);
}

}  // namespace sandhost::guest
