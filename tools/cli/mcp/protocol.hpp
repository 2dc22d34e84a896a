// MCP's revisions, and the JSON-RPC messages that the server writes to standard output.
#pragma once

#include <nlohmann/json.hpp>

#include <array>
#include <cstdint>
#include <memory>
#include <string>

namespace sandhost::cli::mcp {

using Json = nlohmann::json;

// In this revision there is no handshake, and each request carries the version in its `_meta`.
inline constexpr const char* kStatelessRevision = "2026-07-28";
// In these revisions a connection opens with `initialize`. The newest is first.
inline constexpr std::array kHandshakeRevisions{"2025-11-25", "2025-06-18", "2025-03-26",
                                                "2024-11-05"};

// Thrown for a message that is answered with a JSON-RPC error, and not with a tool's result.
struct JsonRpcError {
  enum Code : int16_t {
    parse_error = -32700,
    invalid_request = -32600,
    method_not_found = -32601,
    invalid_params = -32602,
    unsupported_version = -32022
  };
  Code code;
  std::string message;
  Json data = nullptr;
};

// The array of replies to a batch of requests. Each unanswered request holds a reference, and the
// server writes the array once only its own is left.
using ReplyBatch = std::shared_ptr<Json>;

// What is needed to answer one request.
struct McpRequest {
  // Sends `result` as the reply, in the form that the request's revision has.
  void reply(Json result) const;

  Json id;
  // True if the request was made in kStatelessRevision.
  bool is_stateless;
  // Null unless the client asked for notifications of progress.
  Json progress_token;
  // Null unless the request came in a batch.
  ReplyBatch batch;
};

// Returns the server's name and version, as MCP's `Implementation`.
Json server_info();

// Returns a content block that has this text.
Json text_block(std::string text);

// Returns `json` as one line, with U+FFFD in place of invalid UTF-8.
std::string serialize(const Json& json);

// Writes `json` to standard output as one line.
void write_line(const Json& json);

// Adds the "jsonrpc" key to `message`, and appends it to `batch` or else writes it.
void send_message(Json message, const ReplyBatch& batch = nullptr);

// Sends `error` as the reply to the request `id`, which is null if it could not be read.
void send_error(const Json& id, const JsonRpcError& error, const ReplyBatch& batch = nullptr);

}  // namespace sandhost::cli::mcp
