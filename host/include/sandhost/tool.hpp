// Tools, which are functions of the caller's that code in a sandbox may call. docs/tools.md
// introduces them.
//
// Arguments and results are JSON, in which {"$bytes": BASE64} stands for bytes.
#pragma once

#include <sandhost/fields.hpp>

#include <cstdint>
#include <functional>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

namespace sandhost {

// One parameter of a tool, in Python's notation.
struct ToolParameter {
  // As in Python, "*" ends the positional parameters, and "*NAME" and "**NAME" take any others.
  std::string name{};
  // The type, such as "str" or "list[int]". It may be empty.
  std::string type{};
  // The default, such as "3" or "None". If this is empty, the parameter is required.
  std::string default_value{};

  static constexpr std::string_view kName = "tool_parameter";
  static void fields(auto& self, auto&& visit) {
    visit({"name", Field::required}, self.name);
    visit({"type"}, self.type);
    visit({"default_value"}, self.default_value);
  }
};

// Carries out one call, and returns its result as JSON. An exception's message goes to the code.
// `arguments` is a JSON object, which has been checked against the tool's parameters. A stop is
// requested once nothing waits for the result.
using ToolFunction = std::function<std::string(const std::string& arguments, std::stop_token stop)>;

// A function that a run's code may call.
struct Tool {
  // The name is an identifier: ASCII letters, digits and underscores, with no digit first.
  std::string name{};
  std::string description{};
  std::vector<ToolParameter> parameters{};
  // The type of the result, in Python's notation. It may be empty.
  std::string returns{};
  // Whether Python code awaits the tool when it calls it from a coroutine.
  bool is_async = false;
  // How long one call may take. The default is in ToolLimits.
  std::optional<Duration> timeout{};
  // The library calls this on threads of its own, several at once if the code does so. Without it,
  // the caller takes the calls from the Operation, which needs Streaming::tool_calls.
  ToolFunction function{};

  static constexpr std::string_view kName = "tool";
  static void fields(auto& self, auto&& visit) {
    visit({"name", Field::required}, self.name);
    visit({"description"}, self.description);
    visit({"parameters"}, self.parameters);
    visit({"returns"}, self.returns);
    visit({"is_async"}, self.is_async);
    visit({"timeout"}, self.timeout);
  }
};

// The limits on one run's calls to its tools. A call that passes one raises an error in the code.
struct ToolLimits {
  static constexpr uint64_t kDefaultCalls = 10000;
  static constexpr uint64_t kDefaultSize = uint64_t{16} << 20;
  static constexpr uint64_t kLargestSize = uint64_t{64} << 20;
  static constexpr Duration kDefaultTimeout = std::chrono::minutes(10);

  std::optional<uint64_t> calls{};
  // The most bytes of JSON in one call's arguments, and in its result.
  std::optional<uint64_t> size{};
  // How long one call may take, unless its tool has a timeout of its own.
  std::optional<Duration> timeout{};

  static constexpr std::string_view kName = "tool_limits";
  static void fields(auto& self, auto&& visit) {
    visit({"calls"}, self.calls);
    visit({"size", Field::size}, self.size);
    visit({"timeout"}, self.timeout);
  }
};

// A call that the code has made, or the notice that it has been withdrawn.
struct ToolCall {
  uint64_t id = 0;
  // The name of one of the run's tools.
  std::string name{};
  // What the code sent. It should be a JSON object, but it is hostile and has not been checked.
  std::string arguments{};
  // If this is set, nothing waits any longer for the earlier call with this id. Stop that call if
  // possible, and answer it all the same.
  bool is_withdrawn = false;
};

// The answer to a call.
struct ToolAnswer {
  uint64_t id = 0;
  // The result as JSON or, if the call failed, the message for the code.
  std::string content{};
  // If the call failed, this names the kind of failure, such as "ValueError".
  std::string error{};
};

}  // namespace sandhost
