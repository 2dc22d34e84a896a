// What the subcommands share.
#include "commands.hpp"

#include <csignal>

#include "console.hpp"

namespace sandhost::cli {
namespace {

// A YAML scalar that is this text, whatever the text holds.
std::string yaml_text(std::string_view text) {
  std::string scalar = "'";
  for (const char c : text) scalar.append(c == '\'' ? 2 : 1, c);
  return scalar + "'";
}

Dictionary parse_pairs(const std::vector<std::string>& pairs, const char* flag) {
  Dictionary parsed;
  for (const std::string& pair : pairs) {
    const size_t equals = pair.find('=');
    if (equals == std::string::npos) {
      throw Error("BadRequest", std::string(flag) + " takes NAME=VALUE");
    }
    parsed[pair.substr(0, equals)] = pair.substr(equals + 1);
  }
  return parsed;
}

}  // namespace

HostOptions host_options(const Arguments& arguments, bool warm) {
  std::string overrides;
  if (arguments.verbose) overrides += "log_level: debug, ";
  if (!arguments.policy.empty()) overrides += "policy: " + yaml_text(arguments.policy) + ", ";
  return {.config_file = arguments.config,
          .config = overrides.empty() ? "" : "{" + overrides + "}",
          .backend = arguments.backend,
          .warm = warm,
          .log = [](LogLevel /*level*/, std::string_view message) { say(message); }};
}

OpenSession sandbox_options(const Arguments& arguments) {
  OpenSession options{.language = arguments.language,
                      .backend = arguments.backend,
                      .env = parse_pairs(arguments.env, "--env"),
                      .labels = parse_pairs(arguments.labels, "--label")};
  if (arguments.memory) options.limits.memory = parse_size(*arguments.memory);
  return options;
}

int conclude(const Result& result, bool quietly) {
  if (!quietly) {
    for (const std::string& warning : result.warnings) say(warning);
    for (const Denial& denial : result.denials) say("denied by policy: " + denial.reason);
    // An exception's traceback has already been printed, by the code.
    const bool was_shown =
        result.status == Status::error && result.error && !result.error->traceback.empty();
    if (result.error && !was_shown) {
      say(std::string(to_string(result.status)) + ": " + result.error->message);
    }
  }
  switch (result.status) {
    case Status::ok: return 0;
    case Status::error:
      return result.exit_code.value_or(0) == 0 ? kOwnFailure : result.exit_code.value_or(0);
    case Status::timeout: return kTimedOut;
    case Status::out_of_memory: return 128 + SIGKILL;
    case Status::cancelled: return 128 + (stop_signal() ? stop_signal() : SIGINT);
    default: return kOwnFailure;
  }
}

}  // namespace sandhost::cli
