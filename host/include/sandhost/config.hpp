// Examines a config without starting a host. docs/checking-a-config.md shows what each function
// gives. They read files, and any thread may call them.
#pragma once

#include <sandhost/export.h>
#include <sandhost/host.hpp>

#include <functional>
#include <string>
#include <vector>

namespace sandhost {

// Checks keys that the host does not use itself, such as `server`. It is given the valid keys, in
// the form that check_config returns, and returns a message "KEY: why" for each fault.
using ConfigRules = std::function<std::vector<std::string>(const std::string& json)>;

// Returns every fault of a config, as "FILE:LINE: KEY: why". That includes the parts that are valid
// but cannot work, such as a route that an earlier one hides, which do not stop a host.
SANDHOST_API std::vector<std::string> find_config_faults(const HostOptions& options,
                                                         const ConfigRules& more_rules = {});

// Returns the config that is in force as YAML, with each value's source in a comment. It holds no
// secret and no variable's value. Throws Error if the config is not valid.
SANDHOST_API std::string show_config(const HostOptions& options);

// The parts of a request that decide where and how it runs.
struct ConfigQuestion {
  std::string language{};
  Dictionary labels{};
  // The name of one of `server.clients`, or empty for a program that embeds the host.
  std::string client{};
  std::string image{};
};

// One thing that applies to a request, and why.
struct ExplainedSetting {
  // A key that begins with spaces belongs to the fallback before it.
  std::string key{};
  std::string value{};
  std::string reason{};
};

struct ConfigExplanation {
  std::vector<ExplainedSetting> settings{};
  // If the request would be refused, this says why.
  std::string refusal{};
};

// Says which route, backend, fallbacks, limits, retries and policy a request would get. Throws
// Error if the config is not valid, or lacks the question's language or client.
SANDHOST_API ConfigExplanation explain_config(const HostOptions& options,
                                              const ConfigQuestion& question);

}  // namespace sandhost
