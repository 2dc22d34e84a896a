// Implements the C API of <sandhost/sandhost.h> on top of the C++ one.
#include <sandhost/sandhost.h>
#include <sandhost/sandhost.hpp>

#include <unistd.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "api/c_guards.hpp"
#include "api/change_queue.hpp"
#include "api/host_impl.hpp"
#include "description/c_api_json.hpp"
#include "runtime/operation_state.hpp"

// NOLINTBEGIN(readability-identifier-naming)
struct sandhost_host {
  sandhost::Host host;
};

struct sandhost_client {
  std::shared_ptr<const sandhost::Client> client;
};

struct sandhost_operation {
  sandhost::Operation operation;
  pid_t process = ::getpid();
  sandhost::Chunk last_chunk;
  std::mutex json_mutex;
  // The result's JSON, without and with its bytes. Each is made when it is first asked for.
  std::array<std::string, 2> json;
  std::once_flag is_watched;
  std::shared_ptr<sandhost::detail::Subscribers> subscribers;
};

struct sandhost_watcher {
  std::shared_ptr<sandhost::detail::ChangeQueue> queue =
      std::make_shared<sandhost::detail::ChangeQueue>();
  pid_t process = ::getpid();
};
// NOLINTEND(readability-identifier-naming)

namespace {

using sandhost::Operation;
using sandhost::detail::or_else;
using sandhost::detail::or_report;

// A call together with the strings that it points to.
struct OwnedToolCall : sandhost_tool_call {
  sandhost::ToolCall owned;
};

void quietly(const auto& body) noexcept {
  or_else(false, [&] {
    body();
    return true;
  });
}

sandhost_bytes bytes_of(const std::string& text) {
  return {text.c_str(), text.size()};
}

Operation::Event event_of(int event) {
  return event == SANDHOST_READABLE   ? Operation::Event::readable
         : event == SANDHOST_WRITABLE ? Operation::Event::writable
         : event == SANDHOST_CALLED   ? Operation::Event::called
                                      : Operation::Event::finished;
}

Operation start_from_json(const sandhost::Host& host, const sandhost_client* client,
                          std::string_view json, std::span<const sandhost_bytes> attachments,
                          unsigned streams) {
  std::vector<std::string_view> views;
  for (const sandhost_bytes& each : attachments) views.emplace_back(each.data, each.length);
  try {
    return host.start(sandhost::parse_action(json, views),
                      {.input = (streams & SANDHOST_STREAM_INPUT) != 0,
                       .output = (streams & SANDHOST_STREAM_OUTPUT) != 0,
                       .tool_calls = (streams & SANDHOST_STREAM_TOOL_CALLS) != 0},
                      client ? client->client : nullptr);
  } catch (const sandhost::Error& error) {
    return sandhost::detail::finished_operation({.id = sandhost::find_request_id(json),
                                                 .status = error.status(),
                                                 .error = error.failure()});
  }
}

}  // namespace

const char* sandhost_version() {
  return SANDHOST_VERSION;
}

void sandhost_free(char* text) {
  std::free(text);  // NOLINT(cppcoreguidelines-no-malloc)
}

sandhost_host* sandhost_host_open(const char* options_json, sandhost_log_function log,
                                  void* log_context, char** error) {
  return or_report<sandhost_host*>(nullptr, error, [&] {
    sandhost::HostOptions options =
        sandhost::detail::parse_host_options(options_json ? options_json : "{}");
    if (log) {
      options.log = [log, log_context](sandhost::LogLevel level, std::string_view message) {
        log(log_context, static_cast<int>(level), std::string(message).c_str());
      };
    }
    return new sandhost_host{sandhost::Host(options)};
  });
}

void sandhost_host_close(sandhost_host* host) {
  quietly([&] { host->host.close(); });
}

void sandhost_host_free(sandhost_host* host) {
  delete host;
}

char* sandhost_host_diagnose(sandhost_host* host, const char* backend) {
  return or_else<char*>(nullptr, [&] {
    std::vector<sandhost::BackendReport> reports;
    try {
      reports = backend ? std::vector{host->host.diagnose(backend)} : host->host.diagnose_all();
    } catch (const sandhost::Error& error) {
      reports.push_back({.name = backend ? backend : "", .problem = error.what()});
    }
    return ::strdup(sandhost::detail::reports_to_json(reports).c_str());
  });
}

int sandhost_host_reload(sandhost_host* host, char** error) {
  return or_report(0, error, [&] {
    host->host.reload();
    return 1;
  });
}

char* sandhost_host_load(sandhost_host* host) {
  return or_else<char*>(nullptr,
                        [&] { return ::strdup(sandhost::to_json(host->host.load()).c_str()); });
}

char* sandhost_host_collect_garbage(sandhost_host* host, const char* backend, int dry_run) {
  return or_else<char*>(nullptr, [&] {
    const std::string name = backend ? backend : "";
    std::vector<sandhost::Sweep> sweeps;
    try {
      sweeps = host->host.collect_garbage(name, dry_run != 0);
    } catch (const sandhost::Error& error) {
      sweeps.push_back({.backend = name, .problem = error.what()});
    }
    return ::strdup(sandhost::detail::sweeps_to_json(sweeps).c_str());
  });
}

sandhost_client* sandhost_client_new(const char* client_json, char** error) {
  return or_report<sandhost_client*>(nullptr, error, [&] {
    return new sandhost_client{std::make_shared<const sandhost::Client>(
        sandhost::parse_client(client_json ? client_json : "{}"))};
  });
}

void sandhost_client_free(sandhost_client* client) {
  delete client;
}

void sandhost_host_update_client(sandhost_host* host, const sandhost_client* client) {
  quietly([&] { host->host.update_client(client->client); });
}

void sandhost_host_remove_client(sandhost_host* host, const char* name) {
  quietly([&] { host->host.remove_client(name); });
}

char* sandhost_host_backends(sandhost_host* host, const sandhost_client* client) {
  return or_else<char*>(nullptr, [&] {
    const auto names = host->host.backends(client ? client->client.get() : nullptr);
    return ::strdup(sandhost::detail::names_to_json(names).c_str());
  });
}

void sandhost_host_stop_waking(sandhost_host* host) {
  quietly([&] { host->host.stop_waking(); });
}

sandhost_operation* sandhost_start(sandhost_host* host, const char* action_json,
                                   const sandhost_bytes* attachments, size_t attachment_count,
                                   unsigned streams) {
  return sandhost_start_for(host, nullptr, action_json, attachments, attachment_count, streams);
}

sandhost_operation* sandhost_start_for(sandhost_host* host, const sandhost_client* client,
                                       const char* action_json, const sandhost_bytes* attachments,
                                       size_t attachment_count, unsigned streams) {
  return or_else<sandhost_operation*>(nullptr, [&] {
    return new sandhost_operation{start_from_json(host->host, client,
                                                  action_json ? action_json : "",
                                                  {attachments, attachment_count}, streams)};
  });
}

void sandhost_operation_free(sandhost_operation* operation) {
  // After a fork, the operation's lock may be held for ever by a thread that the child lacks.
  if (operation && operation->process == ::getpid()) delete operation;
}

void sandhost_operation_detach(sandhost_operation* operation) {
  operation->operation.detach();
}

void sandhost_operation_cancel(sandhost_operation* operation) {
  quietly([&] { operation->operation.cancel(); });
}

void sandhost_operation_signal(sandhost_operation* operation, int number) {
  quietly([&] { operation->operation.signal(number); });
}

void sandhost_operation_resize(sandhost_operation* operation, uint16_t columns, uint16_t rows) {
  quietly([&] { operation->operation.resize({columns, rows}); });
}

int sandhost_operation_wait_for(sandhost_operation* operation, int event, uint32_t milliseconds) {
  return operation->operation.wait_for(event_of(event), sandhost::Duration(milliseconds)) ? 1 : 0;
}

int sandhost_operation_event_fd(sandhost_operation* operation, int event) {
  return or_else(-1, [&] { return operation->operation.event_fd(event_of(event)); });
}

sandhost_watcher* sandhost_watcher_new() {
  return or_else<sandhost_watcher*>(nullptr, [] { return new sandhost_watcher; });
}

void sandhost_watcher_free(sandhost_watcher* watcher) {
  // After a fork, the queue may have been left half changed by a thread that the child lacks.
  if (watcher && watcher->process == ::getpid()) delete watcher;
}

int sandhost_watcher_add(sandhost_watcher* watcher, sandhost_operation* operation, uint64_t tag) {
  return or_else(0, [&] {
    std::call_once(operation->is_watched, [&] {
      operation->subscribers = std::make_shared<sandhost::detail::Subscribers>();
      operation->operation.on_change([all = operation->subscribers] { all->notify(); });
    });
    operation->subscribers->add(watcher->queue, tag);
    return 1;
  });
}

int sandhost_watcher_fd(sandhost_watcher* watcher) {
  return watcher->queue->fd();
}

size_t sandhost_watcher_take(sandhost_watcher* watcher, uint64_t* tags, size_t capacity) {
  return watcher->queue->take({tags, capacity});
}

int sandhost_operation_read(sandhost_operation* operation, sandhost_bytes* chunk) {
  *chunk = {"", 0};
  return or_else<int>(SANDHOST_END, [&]() -> int {
    auto next = operation->operation.read();
    if (!next) return SANDHOST_END;
    operation->last_chunk = std::move(*next);
    *chunk = bytes_of(operation->last_chunk.data);
    return static_cast<int>(operation->last_chunk.stream);
  });
}

int sandhost_operation_write(sandhost_operation* operation, const char* data, size_t length) {
  return or_else(0, [&] { return operation->operation.write({data, length}) ? 1 : 0; });
}

void sandhost_operation_close_input(sandhost_operation* operation) {
  quietly([&] { operation->operation.close_input(); });
}

sandhost_tool_call* sandhost_operation_next_call(sandhost_operation* operation) {
  return or_else<sandhost_tool_call*>(nullptr, [&]() -> sandhost_tool_call* {
    auto next = operation->operation.next_call();
    if (!next) return nullptr;
    auto* call = new OwnedToolCall{{}, std::move(*next)};
    const sandhost::ToolCall& owned = call->owned;
    static_cast<sandhost_tool_call&>(*call) = {
        owned.id, owned.name.c_str(), bytes_of(owned.arguments), owned.is_withdrawn ? 1 : 0};
    return call;
  });
}

void sandhost_tool_call_free(sandhost_tool_call* call) {
  delete static_cast<OwnedToolCall*>(call);
}

void sandhost_operation_answer(sandhost_operation* operation, uint64_t id, const char* content,
                               size_t length, const char* error) {
  quietly([&] {
    const char* kind = error && !*error ? "ToolError" : error;
    operation->operation.answer({id, std::string(content, length), kind ? kind : ""});
  });
}

const char* sandhost_result_status(sandhost_operation* operation) {
  const auto index = static_cast<size_t>(operation->operation.wait().status);
  return sandhost::EnumNames<sandhost::Status>::kValues[index];
}

int sandhost_result_exit_code(sandhost_operation* operation) {
  return operation->operation.wait().exit_code.value_or(-1);
}

const char* sandhost_result_json(sandhost_operation* operation, int with_bytes) {
  return or_else<const char*>(nullptr, [&] {
    const sandhost::Result& result = operation->operation.wait();
    const std::scoped_lock lock(operation->json_mutex);
    std::string& json = operation->json.at(with_bytes ? 1 : 0);
    if (json.empty()) {
      json = to_json(result, with_bytes ? sandhost::Bytes::include : sandhost::Bytes::omit);
    }
    return json.c_str();
  });
}

sandhost_bytes sandhost_result_output(sandhost_operation* operation, int stream) {
  const sandhost::Result& result = operation->operation.wait();
  return bytes_of(stream == SANDHOST_STDERR ? result.err : result.out);
}

sandhost_bytes sandhost_result_file(sandhost_operation* operation, size_t index) {
  const auto& files = operation->operation.wait().files;
  return index < files.size() ? bytes_of(files[index].content) : sandhost_bytes{nullptr, 0};
}
