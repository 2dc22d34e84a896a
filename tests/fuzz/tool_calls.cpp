// Checks that no call from a sandbox breaks the readers of calls, and that a command line always
// becomes a JSON object.
#include <nlohmann/json.hpp>

#include <string>

#include "fuzzing.hpp"
#include "job/tool_arguments.hpp"
#include "job/tool_messages.hpp"

namespace sandhost::detail {

void try_input(std::string_view input) {
  static const Tool kTool{.name = "tool",
                          .parameters = {{"text", "str"},
                                         {"data", "bytes | None", "None"},
                                         {"*rest", "int"},
                                         {"flag", "bool", "False"}}};
  printed_result(std::string(input));
  try {
    const SentToolCall call(input);
    std::string arguments(call.json);
    if (call.is_command) {
      arguments = arguments_from_words(kTool, call.words);
      check_invariant(nlohmann::json::accept(arguments), "a command line gives JSON");
    }
    const auto checked = nlohmann::json::parse(checked_arguments(kTool, arguments));
    check_invariant(checked.at("text").is_string(), "a checked argument has its type");
  } catch (const BadToolArguments&) {  // NOLINT(bugprone-empty-catch)
    // Refusing a call is a right answer.
  }
}

}  // namespace sandhost::detail
