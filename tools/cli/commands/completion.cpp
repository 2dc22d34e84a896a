// `sandhost completion`.
#include "commands/commands.hpp"
#include "completion_script.hpp"
#include "console.hpp"

namespace sandhost::cli {

int completion(const CliArguments& arguments) {
  // zsh runs the same script, through its emulation of Bash's completion.
  if (arguments.language == "zsh") {
    write_stdout(
        "autoload -Uz compinit bashcompinit\n(( $+functions[compdef] )) || "
        "compinit\nbashcompinit\n");
  }
  write_stdout(kCompletionScript);
  return 0;
}

}  // namespace sandhost::cli
