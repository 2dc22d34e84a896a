// `sandhost config show` and `sandhost config explain`.
#include <sandhost/config.hpp>

#include <algorithm>
#include <string>

#include "commands/commands.hpp"
#include "console.hpp"
#include "format.hpp"

namespace sandhost::cli {
namespace {

// One long value, such as a plugin's path, should not push every reason off the screen.
constexpr size_t kWidestColumn = 28;

std::string as_table(const std::vector<ExplainedSetting>& settings) {
  const auto column = [&](std::string ExplainedSetting::* member, const ExplainedSetting& row) {
    size_t width = 0;
    for (const ExplainedSetting& each : settings) width = std::max(width, (each.*member).size());
    std::string cell = escape_controls(row.*member);
    cell.resize(std::max(cell.size(), std::min(width, kWidestColumn)), ' ');
    return cell + "  ";
  };
  std::string table;
  for (const ExplainedSetting& row : settings) {
    table += column(&ExplainedSetting::key, row) + column(&ExplainedSetting::value, row) +
             escape_controls(row.reason) + "\n";
  }
  return table;
}

}  // namespace

int config_show(const CliArguments& arguments) {
  try {
    write_stdout(show_config(host_options(arguments, false)));
    return 0;
  } catch (const Error& error) {
    print_error(error);
    return 1;
  }
}

int config_explain(const CliArguments& arguments) {
  try {
    const OpenSession request = sandbox_options(arguments);
    const ConfigExplanation explanation =
        explain_config(host_options(arguments, false),
                       {request.language, request.labels, arguments.client, request.image});
    write_stdout(as_table(explanation.settings));
    if (explanation.refusal.empty()) return 0;
    write_stdout("refused: " + escape_controls(explanation.refusal) + "\n");
    return 2;
  } catch (const Error& error) {
    print_error(error);
    return 1;
  }
}

}  // namespace sandhost::cli
