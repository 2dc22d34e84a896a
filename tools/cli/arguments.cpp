#include "arguments.hpp"

#include <sandhost/text.hpp>

#include <nlohmann/json.hpp>

#include <sstream>
#include <string_view>

#include "console.hpp"

namespace sandhost::cli {
namespace {

Dictionary parse_pairs(const std::vector<std::string>& pairs, const char* flag) {
  Dictionary parsed;
  for (const std::string& pair : pairs) {
    const size_t equals = pair.find('=');
    if (equals == std::string::npos) {
      throw Error(ErrorCode::bad_request, std::string(flag) + " takes NAME=VALUE");
    }
    parsed[pair.substr(0, equals)] = pair.substr(equals + 1);
  }
  return parsed;
}

// Splits the keys at their dots, so that {"a.b": "c"} becomes {"a": {"b": "c"}}.
nlohmann::json nest_keys(const Dictionary& keys) {
  nlohmann::json all;
  for (const auto& [key, value] : keys) {
    nlohmann::json* node = &all;
    std::istringstream parts(key);
    for (std::string part; std::getline(parts, part, '.'); node = &(*node)[part]) {
      if (node->is_string()) {
        throw Error(ErrorCode::bad_request, "--set gives both " + key + " and a key above it");
      }
    }
    *node = value;
  }
  return all;
}

}  // namespace

HostOptions host_options(const CliArguments& arguments, bool warm) {
  Dictionary keys = parse_pairs(arguments.config_overrides, "--set");
  if (arguments.verbose) keys["log_level"] = "debug";
  const auto log = [verbose = arguments.verbose](LogLevel level, std::string_view message) {
    // The host logs a request's failure at this level, and each command reports that itself.
    const bool is_reported = level == LogLevel::info && message.starts_with("request '");
    if (verbose || !is_reported) print_log_message(message);
  };
  return {.config_file = arguments.config,
          .config = keys.empty() ? "" : nest_keys(keys).dump(),
          .backend = arguments.backend,
          .options = arguments.backend_options,
          .warm = warm,
          .log = log,
          .policy = arguments.policy};
}

OpenSession sandbox_options(const CliArguments& arguments) {
  OpenSession options{.language = arguments.language,
                      .backend = arguments.backend,
                      .image = arguments.image,
                      .env = parse_pairs(arguments.env, "--env"),
                      .labels = parse_pairs(arguments.labels, "--label")};
  if (arguments.memory) options.limits.memory = parse_size(*arguments.memory);
  return options;
}

}  // namespace sandhost::cli
