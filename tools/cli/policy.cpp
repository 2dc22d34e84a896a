// sandhost policy check
#include <unistd.h>

#include "commands.hpp"
#include "console.hpp"

namespace sandhost::cli {

int policy_check(const Arguments& arguments) {
  try {
    for (const std::string& warning : check_policy(arguments.file)) say("warning: " + warning);
    if (arguments.question.url.empty())
      return write_all(STDOUT_FILENO, arguments.file + ": ok\n") ? 0 : 1;
    const PolicyAnswer answer = ask_policy(arguments.file, arguments.question);
    const std::string line = !answer.allowed ? "denied: " + answer.reason
                             : answer.reason.empty()
                                 ? "allowed by " + answer.rule
                                 : "allowed, because it is only audited: " + answer.reason;
    write_all(STDOUT_FILENO, line + "\n");
    return answer.allowed ? 0 : 2;
  } catch (const Error& error) {
    say(error.what());
    return 1;
  }
}

}  // namespace sandhost::cli
