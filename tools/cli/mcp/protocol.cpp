#include "mcp/protocol.hpp"

#include <sandhost/host.hpp>

#include <utility>

#include "console.hpp"

namespace sandhost::cli::mcp {

void McpRequest::reply(Json result) const {
  if (is_stateless) {
    result["resultType"] = "complete";
    result["_meta"]["io.modelcontextprotocol/serverInfo"] = server_info();
  }
  send_message({{"id", id}, {"result", std::move(result)}}, batch);
}

Json server_info() {
  return {{"name", "sandhost"}, {"version", version()}};
}

Json text_block(std::string text) {
  return {{"type", "text"}, {"text", std::move(text)}};
}

std::string serialize(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

void write_line(const Json& json) {
  write_stdout(serialize(json) + "\n");
}

void send_message(Json message, const ReplyBatch& batch) {
  message["jsonrpc"] = "2.0";
  batch ? batch->push_back(std::move(message)) : write_line(message);
}

void send_error(const Json& id, const JsonRpcError& error, const ReplyBatch& batch) {
  Json details{{"code", error.code}, {"message", error.message}};
  if (!error.data.is_null()) details["data"] = error.data;
  send_message({{"id", id}, {"error", details}}, batch);
}

}  // namespace sandhost::cli::mcp
