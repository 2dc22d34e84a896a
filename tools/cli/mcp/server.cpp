#include "mcp/server.hpp"

#include <unistd.h>

#include <algorithm>
#include <list>
#include <memory>
#include <string>
#include <utility>

#include "console.hpp"
#include "line_reader.hpp"
#include "mcp/lazy_session.hpp"
#include "mcp/protocol.hpp"
#include "mcp/tool_call.hpp"
#include "mcp/tool_result.hpp"
#include "mcp/tools.hpp"
#include "signals.hpp"

namespace sandhost::cli::mcp {
namespace {

constexpr const char* kRevisionKey = "io.modelcontextprotocol/protocolVersion";
constexpr size_t kMaxCalls = 256;
constexpr int kMaxNesting = 64;

Json capabilities() {
  return {{"tools", Json::object()}};
}

Json supported_revisions() {
  Json all = kHandshakeRevisions;
  all.insert(all.begin(), kStatelessRevision);
  return all;
}

// Limits the nesting, because copying or writing a deeper value could overflow the stack.
Json parse_line(const std::string& line) {
  const auto limit_depth = [](int depth, Json::parse_event_t, Json&) {
    if (depth > kMaxNesting) {
      throw JsonRpcError{JsonRpcError::parse_error, "the message is nested too deeply"};
    }
    return true;
  };
  Json message = Json::parse(line, limit_depth, false);
  if (message.is_discarded()) {
    throw JsonRpcError{JsonRpcError::parse_error,
                       "the message is not JSON, or is longer than 256MiB"};
  }
  return message;
}

// Reads requests and drives the tool calls, all from one poll loop.
class McpServer {
 public:
  McpServer(const Host& host, SessionSetup setup, Renderer& renderer)
      : session_(host, std::move(setup)), renderer_(renderer) {}

  void run() {
    LineReader reader(STDIN_FILENO);
    // Calls that were made before the input ended are still answered.
    while (!stop_signal() && !(reader.at_end() && calls_.empty())) {
      // Standard output is polled for no event, so that it reports only that its reader has gone.
      std::vector<pollfd> fds{{reader.at_end() ? -1 : STDIN_FILENO, POLLIN, 0},
                              {STDOUT_FILENO, 0, 0},
                              {session_.event_fd(), POLLIN, 0}};
      poll_with_calls(fds);
      if (fds[1].revents) return;
      if (fds[0].revents) reader.fill();
      while (const auto line = reader.next()) handle_line(line->text);
      start_calls();
      finish_calls();
    }
  }

  // A call that is under way, or a background process, may have changed files since the last reply.
  bool bring_changes_back() {
    BackgroundSync* sync = session_.sync();
    if (!sync) return true;
    for (ToolCall& call : calls_) call.cancel();
    while (!calls_.empty()) {
      std::vector<pollfd> fds{{session_.event_fd(), POLLIN, 0}};
      poll_with_calls(fds);
      session_.advance();
      finish_calls();
    }
    for (const std::string& note : notes_) print_message(note);
    if (!session_.sync()) return false;
    const BackgroundSync::Ticket last = sync->request(BackgroundSync::Direction::out);
    for (; !last->is_done; sync->advance()) {
      std::vector<pollfd> fds{{sync->event_fd(), POLLIN, 0}};
      poll_or_signal(fds);
    }
    for (const std::string& warning : last->warnings) print_message(warning);
    // In a session that has expired, every call's changes have come back.
    if (!last->error || last->error->code() == ErrorCode::session_expired) return last->is_complete;
    print_message(std::string("the changes did not all come back: ") + last->error->what());
    return false;
  }

 private:
  void poll_with_calls(std::vector<pollfd>& fds) const {
    for (const ToolCall& call : calls_) fds.push_back({call.event_fd(), POLLIN, 0});
    poll_or_signal(fds,
                   calls_.empty() ? -1 : static_cast<int>(ToolCall::kMinProgressInterval.count()));
  }

  void handle_line(const std::string& line) {
    try {
      const Json message = parse_line(line);
      if (!message.is_array()) return handle_message(message, nullptr);
      // Revision 2025-03-26 requires a server to accept batches.
      if (message.empty() || message.size() > kMaxCalls) {
        throw JsonRpcError{JsonRpcError::invalid_request,
                           "a batch must have from 1 to 256 messages"};
      }
      const ReplyBatch& batch = batches_.emplace_back(std::make_shared<Json>(Json::array()));
      for (const Json& each : message) handle_message(each, batch);
    } catch (const JsonRpcError& error) {
      send_error(nullptr, error);
    }
  }

  void handle_message(const Json& message, const ReplyBatch& batch) {
    Json id;
    try {
      if (!message.is_object()) {
        throw JsonRpcError{JsonRpcError::invalid_request, "a message must be one JSON object"};
      }
      id = message.value("id", Json());
      // This server sends no requests, so a response answers nothing.
      if (message.contains("result") || message.contains("error")) return;
      if (!message.value("method", Json()).is_string()) {
        throw JsonRpcError{JsonRpcError::invalid_request, "a request needs a method"};
      }
      const Json params = message.value("params", Json::object());
      if (id.is_null()) return handle_notification(message["method"], params);
      handle_request(id, message["method"], params.is_null() ? Json::object() : params, batch);
    } catch (const JsonRpcError& error) {
      send_error(id, error, batch);
    } catch (const Json::exception&) {
      send_error(id, {JsonRpcError::invalid_params, "the params have the wrong shape"}, batch);
    }
  }

  void handle_notification(const std::string& method, const Json& params) {
    if (method != "notifications/cancelled" || !params.contains("requestId")) return;
    for (ToolCall& call : calls_) {
      if (call.request().id == params["requestId"]) call.cancel();
    }
  }

  void handle_request(const Json& id, const std::string& method, const Json& params,
                      const ReplyBatch& batch) {
    const Json meta = params.value("_meta", Json::object());
    const McpRequest request{id, meta.value(kRevisionKey, Json()) == kStatelessRevision,
                             meta.value("progressToken", Json()), batch};
    if (meta.contains(kRevisionKey) &&
        std::ranges::count(supported_revisions(), meta[kRevisionKey]) == 0) {
      throw JsonRpcError{JsonRpcError::unsupported_version,
                         "unsupported protocol version",
                         {{"requested", meta[kRevisionKey]}, {"supported", supported_revisions()}}};
    }
    Json cacheable =
        request.is_stateless ? Json{{"cacheScope", "private"}, {"ttlMs", 3600000}} : Json::object();
    if (method == "initialize") {
      const std::string asked = params.value("protocolVersion", "");
      const bool is_known = std::ranges::count(kHandshakeRevisions, asked) > 0;
      request.reply({{"protocolVersion", is_known ? asked : kHandshakeRevisions[0]},
                     {"capabilities", capabilities()},
                     {"serverInfo", server_info()}});
    } else if (method == "server/discover") {
      cacheable.update(
          {{"supportedVersions", supported_revisions()}, {"capabilities", capabilities()}});
      request.reply(cacheable);
    } else if (method == "tools/list") {
      cacheable["tools"] = tools();
      request.reply(cacheable);
    } else if (method == "tools/call") {
      queue_call(request, params);
    } else if (method == "ping") {
      request.reply(Json::object());
    } else {
      throw JsonRpcError{JsonRpcError::method_not_found, "unknown method " + method};
    }
  }

  void queue_call(const McpRequest& request, const Json& params) {
    const std::string name = params.value("name", "");
    const Json* tool = find_tool(name);
    if (!tool) {
      throw JsonRpcError{JsonRpcError::invalid_params,
                         "unknown tool '" + name + "'; see tools/list"};
    }
    if (calls_.size() >= kMaxCalls) {
      return request.reply(tool_error("too many calls are under way; wait for some"));
    }
    try {
      calls_.emplace_back(request, action_for(*tool, params.value("arguments", Json())));
    } catch (const Error& error) {
      request.reply(tool_error(error.what()));
    }
  }

  // Starts the queued calls once the session is ready, or fails them if it cannot be opened.
  void start_calls() {
    const auto is_queued = [](const ToolCall& call) { return !call.has_started(); };
    try {
      if (std::ranges::any_of(calls_, is_queued)) session_.open();
      session_.advance();
      for (ToolCall& call : calls_) {
        if (session_.ready() && is_queued(call)) call.start(session_);
      }
    } catch (const Error& error) {
      for (const ToolCall& call : calls_) {
        if (is_queued(call)) call.request().reply(tool_error(error.what()));
      }
      calls_.remove_if(is_queued);
    }
  }

  // Answers the calls that have ended, and writes each batch that has all of its replies.
  void finish_calls() {
    calls_.remove_if([this](ToolCall& call) {
      if (!call.advance(session_)) return false;
      if (call.reply(notes_, renderer_)) session_.discard(call.session_id());
      return true;
    });
    batches_.remove_if([](const ReplyBatch& batch) {
      if (batch.use_count() > 1) return false;
      if (!batch->empty()) write_line(*batch);
      return true;
    });
  }

  LazySession session_;
  Renderer& renderer_;
  std::list<ToolCall> calls_;
  std::list<ReplyBatch> batches_;
  // The warnings that no reply has carried yet.
  std::vector<std::string> notes_;
};

}  // namespace

bool serve_stdio(const Host& host, SessionSetup setup, Renderer& renderer) {
  McpServer server(host, std::move(setup), renderer);
  server.run();
  return server.bring_changes_back();
}

}  // namespace sandhost::cli::mcp
