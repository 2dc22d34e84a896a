// Reads the patterns of a policy, and refuses those that would not do what they seem to say.
#pragma once

#include "document/document.hpp"
#include "policy/glob.hpp"

namespace sandhost::detail {

// Each call throws a config error that says how to write the pattern.
class PatternReader {
 public:
  // A pattern that matches less than it seems to leaves a hole where it restricts, and is refused.
  // Where it permits, it only gets a warning.
  enum class Use : uint8_t { permits, restricts };

  explicit PatternReader(Strings& warnings) : warnings_(warnings) {}

  static Glob host(const Node& node);
  Glob binary(const Node& node, Use use);
  Glob rule_path(const Node& node, Use use);
  Glob endpoint_path(const Node& node);
  // A pattern for a name or a value, in which dots are the separators.
  Glob value(const Node& node, Use use);
  // A pattern, {glob: pattern} or {any: [patterns]}.
  std::vector<Glob> matcher(const Node& node, Use use);
  // An HTTP method in lower case, or "*".
  std::string method(const Node& node, Use use);

 private:
  void report_narrow(const Node& node, Use use, const std::string& why);
  void report_surprises(const Node& node, const Glob& glob, char separator, Use use);
  void warn(const Node& node, const std::string& why);

  Strings& warnings_;
};

// A path pattern with its literal parts encoded as a request's path is when it is matched.
std::string encode_path_pattern(std::string_view pattern);

}  // namespace sandhost::detail
