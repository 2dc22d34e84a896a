// sandhost mcp: JSON-RPC on standard input and output, with one session for the whole connection.
//
// It speaks both the revisions that open with `initialize` and the one whose every request carries
// its version.
#include <unistd.h>

#include <algorithm>
#include <list>

#include "commands.hpp"
#include "console.hpp"
#include "files.hpp"
#include "line_reader.hpp"
#include "mcp/tools.hpp"

namespace sandhost::cli {
namespace mcp {
namespace {

using Clock = std::chrono::steady_clock;
using Event = Operation::Event;

constexpr const char* kCurrentRevision = "2026-07-28";
constexpr std::array kHandshakeRevisions{"2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"};
constexpr const char* kRevisionKey = "io.modelcontextprotocol/protocolVersion";
constexpr std::chrono::milliseconds kProgressInterval{1000};
constexpr std::chrono::milliseconds kOutputProgressInterval{100};
constexpr size_t kProgressTextBytes = 1000;
constexpr size_t kMaxCalls = 256;
constexpr int kMaxNesting = 64;

struct RpcError {
  enum Code : int16_t {
    parse = -32700,
    request = -32600,
    method = -32601,
    params = -32602,
    revision = -32022
  };
  Code code;
  std::string message;
  Json data = nullptr;
};

Json server_info() {
  return {{"name", "sandhost"}, {"version", version()}};
}

Json capabilities() {
  return {{"tools", Json::object()}};
}

void send(Json message) {
  message["jsonrpc"] = "2.0";
  write_all(STDOUT_FILENO, message.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n");
}

struct Caller {
  Json id;
  bool is_current;
  Json progress_token;

  void reply(Json result) const {
    if (is_current) {
      result["resultType"] = "complete";
      result["_meta"]["io.modelcontextprotocol/serverInfo"] = server_info();
    }
    send({{"id", id}, {"result", std::move(result)}});
  }
};

class ToolCall {
 public:
  ToolCall(Caller who, Action action, const Session& session)
      : caller(std::move(who)),
        session_id(session.id()),
        operation(session.start(action, {.output = std::holds_alternative<ReadFile>(action) ||
                                                   std::holds_alternative<Request>(action)})),
        action_(std::move(action)),
        reads_file_(std::holds_alternative<ReadFile>(action_)) {}

  // Returns true once it is over.
  bool step() {
    while (operation.wait_for(Event::readable, Duration(0))) {
      const std::optional<Chunk> chunk = operation.read();
      if (!chunk) return true;
      received_ += chunk->bytes;
      if (!reads_file_) {
        received_.erase(0, received_.size() - std::min(received_.size(), kProgressTextBytes));
      }
      if (received_.size() > kMaxFileBytes) return true;
    }
    const bool has_news = !reads_file_ && !received_.empty();
    if (!caller.progress_token.is_null() &&
        Clock::now() - reported_at_ >= (has_news ? kOutputProgressInterval : kProgressInterval)) {
      reported_at_ = Clock::now();
      send({{"method", "notifications/progress"},
            {"params",
             {{"progressToken", caller.progress_token},
              {"progress", std::chrono::duration<double>(reported_at_ - started_at_).count()},
              {"message", has_news ? std::exchange(received_, {}) : "running"}}}});
    }
    return false;
  }

  // Returns whether its session has ended.
  bool answer() {
    if (received_.size() > kMaxFileBytes) {
      caller.reply(present_failure(
          "the file is larger than 8MiB; read part of it with run_command or run_code"));
      return false;
    }
    Result& result = operation.wait();
    if (reads_file_) result.out = std::move(received_);
    const bool has_ended =
        result.status == Status::lost || (result.status == Status::rejected && result.error &&
                                          result.error->name.starts_with("Session"));
    if (has_ended) {
      result.warnings.emplace_back(
          "the next call starts a new sandbox, without the old variables and files");
    }
    caller.reply(present(action_, result));
    return has_ended;
  }

  Caller caller;
  std::string session_id;
  Operation operation;

 private:
  Action action_;
  bool reads_file_;
  std::string received_;
  Clock::time_point started_at_ = Clock::now();
  Clock::time_point reported_at_ = started_at_;
};

class Server {
 public:
  Server(const Host& host, OpenSession options, std::vector<File> inputs)
      : host_(host), options_(std::move(options)), inputs_(std::move(inputs)) {}

  void run() {
    LineReader reader(STDIN_FILENO);
    // What was asked before the input ended is still answered.
    while (!stop_signal() && !(reader.at_end() && calls_.empty())) {
      std::vector<pollfd> fds{{reader.at_end() ? -1 : STDIN_FILENO, POLLIN, 0}};
      for (const ToolCall& call : calls_) {
        fds.push_back({call.operation.event_fd(Event::readable), POLLIN, 0});
      }
      wait_for(fds, calls_.empty() ? -1 : static_cast<int>(kOutputProgressInterval.count()));
      if (fds[0].revents) reader.fill();
      while (const auto line = reader.next()) take(line->text);
      calls_.remove_if([this](ToolCall& call) {
        if (!call.step()) return false;
        if (call.answer() && session_ && session_->id() == call.session_id) session_.reset();
        return true;
      });
    }
  }

 private:
  void take(const std::string& line) {
    Json id;
    try {
      const auto shallow = [](int depth, Json::parse_event_t, Json&) {
        if (depth > kMaxNesting) {
          throw RpcError{RpcError::parse, "the message is nested too deeply"};
        }
        return true;
      };
      const Json message = Json::parse(line, shallow, false);
      if (message.is_discarded()) {
        throw RpcError{RpcError::parse, "the message is not JSON, or is longer than 256MiB"};
      }
      if (!message.is_object()) {
        throw RpcError{RpcError::request, "a message must be one JSON object"};
      }
      id = message.value("id", Json());
      if (message.contains("result") || message.contains("error")) return;
      if (!message.value("method", Json()).is_string()) {
        throw RpcError{RpcError::request, "a request needs a method"};
      }
      const Json params = message.value("params", Json::object());
      id.is_null()
          ? take_notification(message["method"], params)
          : take_request(id, message["method"], params.is_null() ? Json::object() : params);
    } catch (const RpcError& failure) {
      Json error{{"code", failure.code}, {"message", failure.message}};
      if (!failure.data.is_null()) error["data"] = failure.data;
      send({{"id", id}, {"error", error}});
    } catch (const Json::exception&) {
      send({{"id", id},
            {"error",
             {{"code", RpcError::params}, {"message", "the params have the wrong shape"}}}});
    }
  }

  void take_notification(const std::string& method, const Json& params) {
    if (method != "notifications/cancelled" || !params.contains("requestId")) return;
    calls_.remove_if([&](const ToolCall& call) { return call.caller.id == params["requestId"]; });
  }

  void take_request(const Json& id, const std::string& method, const Json& params) {
    const Json meta = params.value("_meta", Json::object());
    const Caller caller{id, meta.contains(kRevisionKey), meta.value("progressToken", Json())};
    if (caller.is_current && meta[kRevisionKey] != kCurrentRevision) {
      throw RpcError{RpcError::revision,
                     "unsupported protocol version",
                     {{"requested", meta[kRevisionKey]}, {"supported", revisions()}}};
    }
    Json cacheable =
        caller.is_current ? Json{{"cacheScope", "private"}, {"ttlMs", 3600000}} : Json::object();
    if (method == "initialize") {
      const std::string asked = params.value("protocolVersion", "");
      const bool is_known = std::ranges::count(kHandshakeRevisions, asked) > 0;
      caller.reply({{"protocolVersion", is_known ? asked : kHandshakeRevisions[0]},
                    {"capabilities", capabilities()},
                    {"serverInfo", server_info()}});
    } else if (method == "server/discover") {
      cacheable.update({{"supportedVersions", revisions()}, {"capabilities", capabilities()}});
      caller.reply(cacheable);
    } else if (method == "tools/list") {
      cacheable["tools"] = tools();
      caller.reply(cacheable);
    } else if (method == "tools/call") {
      call_tool(caller, params);
    } else if (method == "ping") {
      caller.reply(Json::object());
    } else {
      throw RpcError{RpcError::method, "unknown method " + method};
    }
  }

  static Json revisions() {
    Json all = kHandshakeRevisions;
    all.insert(all.begin(), kCurrentRevision);
    return all;
  }

  void call_tool(const Caller& caller, const Json& params) {
    const std::string name = params.value("name", "");
    const Json* tool = find_tool(name);
    if (!tool) throw RpcError{RpcError::params, "unknown tool '" + name + "'; see tools/list"};
    try {
      if (calls_.size() >= kMaxCalls) {
        throw Error("QueueFull", "too many calls are under way; wait for some");
      }
      Action action = action_for(*tool, params.value("arguments", Json()));
      calls_.emplace_back(caller, std::move(action), session());
    } catch (const Error& error) {
      caller.reply(present_failure(error.what()));
    }
  }

  const Session& session() {
    if (session_) return *session_;
    Session opened = host_.open_session(options_);
    for (const File& file : inputs_) {
      require_ok(
          opened.run(WriteFile{.path = file.path, .content = file.content, .mode = file.mode}));
    }
    return session_.emplace(std::move(opened));
  }

  const Host& host_;
  OpenSession options_;
  std::vector<File> inputs_;
  std::optional<Session> session_;
  std::list<ToolCall> calls_;
};

}  // namespace
}  // namespace mcp

int serve_mcp(const Arguments& arguments) {
  std::vector<File> inputs = read_inputs(arguments.inputs);
  catch_signals();
  const Host host(host_options(arguments, true));
  mcp::Server(host, sandbox_options(arguments), std::move(inputs)).run();
  return 0;
}

}  // namespace sandhost::cli
