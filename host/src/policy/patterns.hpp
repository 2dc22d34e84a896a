// Reads the patterns of a policy, and refuses those that would not do what they seem to say.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/strings.hpp"
#include "document/document.hpp"
#include "policy/glob.hpp"

namespace sandhost::detail {

// Each method reads one kind of pattern from a node. For a bad pattern it throws a BadConfig Error
// that says how to write it instead.
class PatternReader {
 public:
  // Says what a match leads to. A pattern that matches less than it seems to would leave a hole in
  // a rule that restricts, so there it is refused. In a rule that permits, it only gets a warning.
  enum class Use : uint8_t { permits, restricts };

  // The reader appends its warnings to `warnings`, which must outlive it.
  explicit PatternReader(Strings& warnings) : warnings_(warnings) {}

  // Reads an endpoint's host: an IP address, or a name that may have wildcards.
  Glob host(const Node& node);
  // Reads the path of a program.
  Glob binary(const Node& node, Use use);
  // Reads a rule's path. In a rule that restricts, it must be percent-encoded as Target::path is.
  // In any other, it is encoded here, and native_policy() does the same for a gateway.
  Glob rule_path(const Node& node, Use use);
  // Reads an endpoint's path, which has a smaller syntax than a rule's.
  Glob endpoint_path(const Node& node, Use use);
  // Reads a pattern for a name or a value, in which dots are the separators.
  Glob value(const Node& node, Use use);
  // Reads the patterns for a query parameter: a pattern, {glob: pattern} or {any: [patterns]}.
  std::vector<Glob> matcher(const Node& node, Use use);
  // Checks only that a node has one of the three forms that matcher() reads.
  static void check_matcher_shape(const Node& node);
  // Reads an HTTP method or "*", and returns it in lower case.
  std::string method(const Node& node, Use use);

 private:
  // Refuses or warns of a pattern that matches less than it seems to, according to `use`.
  void report_narrow(const Node& node, Use use, const std::string& why);
  void report_pitfalls(const Node& node, const Glob& glob, char separator, Use use);
  void warn(const Node& node, const std::string& why);

  Strings& warnings_;
};

// Returns `pattern` with its literal parts percent-encoded as Target::path is, and its wildcards
// unchanged.
std::string encode_path_pattern(std::string_view pattern);

}  // namespace sandhost::detail
