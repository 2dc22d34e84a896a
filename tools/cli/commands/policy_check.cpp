// `sandhost policy check`.
#include <sandhost/policy.hpp>

#include <string>

#include "commands/commands.hpp"
#include "console.hpp"

namespace sandhost::cli {

int policy_check(const CliArguments& arguments) {
  try {
    for (const std::string& warning : check_policy(arguments.file))
      print_message("warning: " + warning);
    if (arguments.question.url.empty()) return write_stdout(arguments.file + ": ok\n") ? 0 : 1;
    const PolicyAnswer answer = ask_policy(arguments.file, arguments.question);
    const std::string line = !answer.allowed ? "denied: " + answer.reason
                             : answer.reason.empty()
                                 ? "allowed by " + answer.rule
                                 : "allowed, because it is only audited: " + answer.reason;
    write_stdout(line + "\n");
    return answer.allowed ? 0 : 2;
  } catch (const Error& error) {
    print_message(error.what());
    return 1;
  }
}

}  // namespace sandhost::cli
