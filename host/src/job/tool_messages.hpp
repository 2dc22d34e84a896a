// Writes and reads what the clients of tools in a sandbox use, as protocol/tool_calls.hpp
// describes.
#pragma once

#include <sandhost/tool.hpp>

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "protocol/protocol.hpp"
#include "protocol/tool_calls.hpp"

namespace sandhost::detail {

// Returns the files with which code that runs under `driver` calls the tools.
protocol::ToolFolder tool_folder_for(std::span<const Tool> tools, protocol::Driver driver);

// The bytes that end every call, and occur nowhere else in one.
inline constexpr std::string_view kEndOfToolCall{"\0\0", 2};

// A whole call as a client sent it. The views point into the bytes that it was made from.
struct SentToolCall {
  // Throws BadToolArguments if a command line is longer than any that a program can be given.
  explicit SentToolCall(std::string_view bytes);

  std::string_view name;
  // A call has either JSON or the words of a command line.
  std::string_view json;
  std::vector<std::string_view> words;
  bool is_command = true;
};

// Returns what a command prints for a result: a string's text, the bytes, or else the JSON.
std::string printed_result(std::string json);
// Returns what a command prints for `--help`.
std::string printed_help(const Tool& tool);

// Returns the line that begins an answer. `error` is empty for a result.
std::string answer_header(std::string_view error, size_t length);

}  // namespace sandhost::detail
