#include "dispatch/validate.hpp"

#include <fmt/core.h>

#include <filesystem>
#include <set>

#include "base/error_text.hpp"
#include "config/candidates.hpp"
#include "config/limits.hpp"
#include "job/tool_arguments.hpp"
#include "runtime/action_id.hpp"
#include "text/trace_context.hpp"

namespace sandhost::detail {
namespace {

constexpr size_t kMaxCodeBytes = size_t{16} << 20;
constexpr size_t kMaxInputBytes = size_t{1} << 30;
constexpr size_t kMaxInputFiles = 10000;
constexpr size_t kMaxNameBytes = 1024;
constexpr uint32_t kMaxForks = 1024;
constexpr size_t kMaxLabels = 256;
constexpr size_t kMaxLabelBytes = size_t{64} << 10;
// The environment and the arguments together stay well within what exec allows.
constexpr size_t kMaxEnvironmentBytes = size_t{512} << 10;
constexpr size_t kMaxArgumentBytes = 131071;
// With the environment, this stays within the 2 MiB that Linux usually allows.
constexpr size_t kMaxCommandBytes = size_t{1280} << 10;
constexpr size_t kMaxListLength = 10000;
constexpr size_t kMaxTools = 1024;
constexpr size_t kMaxToolBytes = size_t{2} << 20;

void require(bool holds, const std::string& otherwise) {
  if (!holds) throw Error(ErrorCode::bad_request, otherwise);
}

void check_size(size_t size, size_t limit, const char* what, const char* cure = "") {
  if (size > limit) {
    throw Error(ErrorCode::bad_request, fmt::format("{} is {} bytes, and may be at most {}{}", what,
                                                    size, describe_size(limit), cure));
  }
}

void check_path(const std::string& path) {
  check_size(path.size(), protocol::kMaxPathBytes, "a path");
  if (path.find('\0') != std::string::npos) {
    throw Error(ErrorCode::bad_request, "the path " + quote(path) + " holds a NUL character");
  }
}

void check_mode(uint32_t mode) {
  if (mode <= 0777) return;
  throw Error(
      ErrorCode::bad_request,
      fmt::format("the mode {} is not permissions; in decimal, 0644 is 420 and 0755 is 493", mode));
}

void check_environment(const Dictionary& env) {
  size_t total = 0;
  for (const auto& [name, value] : env) {
    const std::string fault = variable_error(name, value);
    require(fault.empty(), fault);
    total += name.size() + value.size() + 16;
  }
  check_size(total, kMaxEnvironmentBytes, "`env`", "; send large values as files");
}

void check_labels(const Dictionary& labels) {
  if (labels.size() > kMaxLabels) {
    throw Error(ErrorCode::bad_request,
                fmt::format("there are {} `labels`, and there may be at most {}", labels.size(),
                            kMaxLabels));
  }
  size_t total = 0;
  for (const auto& [name, value] : labels) total += name.size() + value.size();
  check_size(total, kMaxLabelBytes, "the text of `labels`", "; send data as files");
}

void check_timeout(const std::optional<Duration>& timeout, const Config& config) {
  if (!timeout) return;
  require(*timeout > 0ms, "the timeout must be more than zero");
  if (*timeout <= config.max_timeout) return;
  throw Error(ErrorCode::bad_request,
              fmt::format("the timeout {} is longer than max_timeout, {}; raise that in the config",
                          describe_duration(*timeout), describe_duration(config.max_timeout)));
}

void check_files(const std::vector<File>& files) {
  if (files.size() > kMaxInputFiles) {
    throw Error(
        ErrorCode::bad_request,
        fmt::format("a request may have at most {} files; send an archive", kMaxInputFiles));
  }
  size_t total = 0;
  for (const File& file : files) {
    check_path(file.path);
    check_mode(file.mode);
    check_size(file.mime_type.size(), kMaxNameBytes, "a file's MIME type");
    const auto path = std::filesystem::path(file.path).lexically_normal();
    if (path.is_absolute() || (!path.empty() && *path.begin() == "..")) {
      throw Error(ErrorCode::outside_workspace,
                  "the file " + quote(file.path) +
                      " leads outside the working folder; give a path within it");
    }
    require(path.has_filename() && path != ".",
            "the path " + quote(file.path) + " does not name a file");
    total += file.content.size();
  }
  check_size(total, kMaxInputBytes, "the content of `files`",
             "; stream larger ones into a session");
}

size_t bytes_of_tools(const Request& request) {
  size_t total = 0;
  for (const Tool& tool : request.tools) {
    total += tool.name.size() + tool.description.size() + tool.returns.size();
    for (const ToolParameter& each : tool.parameters)
      total += sizeof each + each.name.size() + each.type.size() + each.default_value.size();
  }
  return total;
}

void check_tools(const Request& request, const Config& config) {
  const ToolLimits& limits = request.tool_limits;
  check_timeout(limits.timeout, config);
  check_size(limits.size.value_or(0), ToolLimits::kLargestSize, "`tool_limits.size`");
  if (request.tools.size() > kMaxTools)
    throw Error(ErrorCode::bad_request, fmt::format("a run may have at most {} tools", kMaxTools));
  std::set<std::string_view> names;
  for (const Tool& tool : request.tools) {
    require(
        is_tool_identifier(tool.name),
        "the tool " + quote(tool.name) +
            " needs a name of at most 128 letters, digits and underscores, with no digit first");
    require(names.insert(tool.name).second, "there are two tools named " + quote(tool.name));
    check_timeout(tool.timeout, config);
  }
  check_size(bytes_of_tools(request), kMaxToolBytes, "the description of `tools`");
}

// Checks the fields that choose and shape a sandbox. With `is_routed`, the action gets a new one.
void check_sandbox(const auto& action, const Config& config, const Client* client, bool is_routed) {
  check_labels(action.labels);
  check_size(action.image.size(), kMaxNameBytes, "`image`");
  const std::string language = config.language(action.language);
  if (is_routed || !action.backend.empty()) {
    const BackendConfig& backend = config.route(action.backend, language, action.labels, client);
    if (is_routed) {
      ResolvedLimits::resolve(backend, action.limits);
      require_image(backend, action.image);
    }
  }
  check_environment(action.env);
}

void check(const Request& request, const Config& config, const Client* client) {
  check_size(request.code.size(), kMaxCodeBytes, "the code", "; send data as files");
  check_size(request.input.size(), kMaxInputBytes, "standard input", "; stream it");
  check_sandbox(request, config, client, request.session.empty());
  check_timeout(request.timeout, config);
  check_files(request.files);
  check_tools(request, config);
  require(request.opens_session || !request.replaces_ended_session,
          "`replaces_ended_session` needs `opens_session`");
  if (request.session.empty()) {
    require(!request.opens_session && !request.closes_session,
            "there is no `session` to open or close");
  } else {
    require(request.code.find('\0') == std::string::npos, "the code holds a NUL character");
  }
}

void check(const OpenSession& open, const Config& config, const Client* client) {
  check_size(open.opening.size(), kMaxNameBytes, "`opening`");
  check_size(open.snapshot.size(), kMaxNameBytes, "`snapshot`");
  // A session from the store is routed by the labels that it has there.
  check_sandbox(open, config, client, !open.durable && open.snapshot.empty());
}

void check_command(const Command& command, const Config& config) {
  require(!command.arguments.empty() && !command.arguments[0].empty(),
          "a command needs a program to run");
  require(command.arguments.size() <= kMaxListLength, "a command may have at most 10000 arguments");
  size_t total = 0;
  for (const std::string& argument : command.arguments) {
    require(argument.find('\0') == std::string::npos, "an argument holds a NUL character");
    check_size(argument.size(), kMaxArgumentBytes, "an argument",
               "; send it as a file or as standard input");
    total += argument.size();
  }
  check_size(total, kMaxCommandBytes, "the command");
  check_size(command.input.size(), kMaxInputBytes, "standard input", "; stream it");
  check_path(command.folder);
  check_environment(command.env);
  check_timeout(command.timeout, config);
  require(!command.terminal || (command.terminal->columns > 0 && command.terminal->rows > 0),
          "a terminal needs at least one column and one row");
}

void check_other_client(const std::string& name, const Client* caller) {
  check_size(name.size(), kMaxNameBytes, "`client`");
  if (name.empty() || !caller || caller->admin || name == caller->name) return;
  throw Error(ErrorCode::forbidden, "only a client that is an `admin` may name another client");
}

template <class T>
void check_ids(const T& action) {
  if constexpr (TracedAction<T>) {
    check_size(action.id.size(), kMaxIdBytes, "the id");
    if (action.trace_id.empty() || text::is_trace_id(action.trace_id)) return;
    throw Error(ErrorCode::bad_request,
                "`trace_id` must be 32 lower-case hex digits, not all zero; it is the second part "
                "of a `traceparent`");
  }
}

// Every other action has its fields checked by their names.
template <class T>
void check(const T& action, const Config& config, const Client* client) {
  if constexpr (SessionAction<T>) require(!action.session.empty(), "this action needs a `session`");
  if constexpr (requires { action.snapshot; }) {
    require(!action.snapshot.empty(), "this action needs a `snapshot`");
    check_size(action.snapshot.size(), kMaxNameBytes, "`snapshot`");
  }
  if constexpr (requires { action.client; }) check_other_client(action.client, client);
  if constexpr (std::is_same_v<T, ForkSession>) {
    require(action.count >= 1 && action.count <= kMaxForks,
            fmt::format("a fork makes from 1 to {} copies", kMaxForks));
  }
  if constexpr (std::is_same_v<T, Command>) check_command(action, config);
  if constexpr (requires { action.opening; })
    check_size(action.opening.size(), kMaxNameBytes, "`opening`");
  if constexpr (requires { action.path; }) check_path(action.path);
  if constexpr (requires { action.destination; }) check_path(action.destination);
  if constexpr (requires { action.mode; }) check_mode(action.mode);
  if constexpr (requires { action.port; })
    require(action.port != 0, "the port must be from 1 to 65535");
}

}  // namespace

void validate(const Action& action, const Config& config, const Client* client) {
  check_size(session_of(action).size(), kMaxNameBytes, "the session's name");
  std::visit([](const auto& each) { check_ids(each); }, action);
  std::visit([&](const auto& each) { check(each, config, client); }, action);
}

uint64_t bulk_bytes(const Action& action) {
  if (const auto* command = std::get_if<Command>(&action)) return command->input.size();
  const auto* request = std::get_if<Request>(&action);
  if (!request) return 0;
  uint64_t total = request->code.size() + request->input.size() + bytes_of_tools(*request);
  for (const File& file : request->files) total += file.path.size() + file.content.size();
  return total;
}

}  // namespace sandhost::detail
