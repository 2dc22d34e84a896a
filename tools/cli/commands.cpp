// What the subcommands share.
#include "commands.hpp"

#include <nlohmann/json.hpp>

#include <csignal>
#include <sstream>

#include "console.hpp"

namespace sandhost::cli {
namespace {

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

// {"a.b": "c"} becomes {"a": {"b": "c"}}.
nlohmann::json nested(const Dictionary& keys) {
  nlohmann::json all;
  for (const auto& [key, value] : keys) {
    nlohmann::json* place = &all;
    std::istringstream parts(key);
    for (std::string part; std::getline(parts, part, '.'); place = &(*place)[part]) {
      if (place->is_string())
        throw Error("BadRequest", "--set gives both " + key + " and a key above it");
    }
    *place = value;
  }
  return all;
}

void report_cut_output(const std::string& stream, uint64_t dropped) {
  if (dropped == 0) return;
  say("output was cut: " + std::to_string(dropped) + " bytes were dropped from the middle of " +
      stream + "; raise `limits.output` to keep them");
}

}  // namespace

std::filesystem::path installed_tree() {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
}

std::string labelled(std::string label, const std::string& value) {
  label.resize(11, ' ');
  return value.empty() ? "" : "  " + label + value + "\n";
}

std::string listed(const std::vector<std::string>& names) {
  std::string text;
  for (const std::string& name : names) text += (text.empty() ? "" : ", ") + name;
  return text;
}

HostOptions host_options(const Arguments& arguments, bool warm) {
  Dictionary keys = parse_pairs(arguments.settings, "--set");
  if (arguments.verbose) keys["log_level"] = "debug";
  if (!arguments.policy.empty()) keys["policy"] = arguments.policy;
  return {.config_file = arguments.config,
          .config = keys.empty() ? "" : nested(keys).dump(),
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
  report_cut_output("standard output", result.out_dropped);
  report_cut_output("standard error", result.err_dropped);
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
    // The code may have ended before a signal, or a closed pipe, cut its output short.
    case Status::ok: return stop_signal() ? 128 + stop_signal() : 0;
    case Status::error:
      return result.exit_code.value_or(0) == 0 ? kOwnFailure : result.exit_code.value_or(0);
    case Status::timeout: return kTimedOut;
    case Status::out_of_memory: return 128 + SIGKILL;
    case Status::cancelled: return 128 + (stop_signal() ? stop_signal() : SIGINT);
    default: return kOwnFailure;
  }
}

}  // namespace sandhost::cli
