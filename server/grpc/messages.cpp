#include "messages.hpp"

#include <sandhost/text.hpp>

namespace sandhost::server {
namespace {

template <class Parse>
auto parse_if(bool is_set, const std::string& text, const std::string& key, Parse parse) {
  try {
    return is_set ? std::optional(parse(text)) : std::nullopt;
  } catch (const Error& error) {
    throw Error("BadRequest", "'" + key + "': " + error.what());
  }
}

uint16_t narrow(uint32_t number, const std::string& key) {
  if (number > UINT16_MAX) throw Error("BadRequest", "'" + key + "' must be at most 65535");
  return static_cast<uint16_t>(number);
}

Limits limits_of(const v1::Limits& given) {
  Limits limits{
      .memory = parse_if(given.has_memory(), given.memory(), "limits.memory", parse_size),
      .disk = parse_if(given.has_disk(), given.disk(), "limits.disk", parse_size),
      .output = parse_if(given.has_output(), given.output(), "limits.output", parse_size)};
  if (given.has_cpus()) limits.cpus = given.cpus();
  if (given.has_processes()) limits.processes = given.processes();
  if (given.has_gpus()) limits.gpus = given.gpus();
  return limits;
}

std::optional<Duration> timeout_of(const auto& given) {
  return parse_if(given.has_timeout(), given.timeout(), "timeout", parse_duration);
}

Dictionary dictionary_of(const google::protobuf::Map<std::string, std::string>& given) {
  return {given.begin(), given.end()};
}

Request take_request(v1::RunRequest& given) {
  Request request{.code = std::move(*given.mutable_code()),
                  .language = given.language(),
                  .id = given.id(),
                  .backend = given.backend(),
                  .session = given.session(),
                  .timeout = timeout_of(given),
                  .limits = limits_of(given.limits()),
                  .input = std::move(*given.mutable_stdin()),
                  .env = dictionary_of(given.env()),
                  .labels = dictionary_of(given.labels()),
                  .idempotent = given.idempotent(),
                  .opens_session = given.opens_session(),
                  .closes_session = given.closes_session()};
  for (v1::File& file : *given.mutable_files()) {
    request.files.push_back(
        {.path = file.path(), .content = std::move(*file.mutable_content()), .mode = file.mode()});
  }
  return request;
}

Command take_command(v1::CommandRequest& given) {
  Command command{.arguments = {given.arguments().begin(), given.arguments().end()},
                  .session = given.session(),
                  .folder = given.folder(),
                  .env = dictionary_of(given.env()),
                  .input = std::move(*given.mutable_stdin()),
                  .timeout = timeout_of(given),
                  .background = given.background(),
                  .keeps_session = given.keeps_session()};
  if (given.has_terminal()) {
    command.terminal = {narrow(given.terminal().columns(), "terminal.columns"),
                        narrow(given.terminal().rows(), "terminal.rows")};
  }
  return command;
}

v1::Status status_of(Status status) {
  switch (status) {
    case Status::ok: return v1::STATUS_OK;
    case Status::timeout: return v1::STATUS_TIMEOUT;
    case Status::out_of_memory: return v1::STATUS_OUT_OF_MEMORY;
    case Status::cancelled: return v1::STATUS_CANCELLED;
    case Status::lost: return v1::STATUS_LOST;
    default: return v1::STATUS_ERROR;
  }
}

// A guest's text may be any bytes, and a client's parser would refuse the whole message.
void add_products(Result& result, v1::Result& message) {
  for (Display& display : result.displays) {
    auto& data = *message.add_displays()->mutable_data();
    for (auto& [mime_type, text] : display) data[to_utf8(mime_type)] = to_utf8(std::move(text));
  }
  for (File& file : result.files) {
    v1::File& added = *message.add_files();
    added.set_path(to_utf8(file.path));
    added.set_content(std::move(file.content));
    added.set_mime_type(file.mime_type);
  }
  for (const std::string& warning : result.warnings) message.add_warnings(to_utf8(warning));
  for (const Denial& denial : result.denials) {
    v1::Denial& added = *message.add_denials();
    added.set_binary(to_utf8(denial.binary));
    added.set_host(to_utf8(denial.host));
    added.set_port(denial.port);
    added.set_method(to_utf8(denial.method));
    added.set_path(to_utf8(denial.path));
    added.set_reason(to_utf8(denial.reason));
  }
  for (const Entry& entry : result.entries) {
    v1::Entry& added = *message.add_entries();
    added.set_path(to_utf8(entry.path));
    added.set_kind(
        static_cast<v1::Entry::Kind>(v1::Entry::KIND_FILE + static_cast<int>(entry.kind)));
    added.set_size(entry.size);
    added.set_mode(entry.mode);
    added.set_modified(entry.modified);
  }
}

}  // namespace

Action take_action(v1::Start& start) {
  switch (start.action_case()) {
    case v1::Start::kRun: return take_request(*start.mutable_run());
    case v1::Start::kCommand: return take_command(*start.mutable_command());
    case v1::Start::kOpenSession: {
      const v1::OpenSessionRequest& given = start.open_session();
      return OpenSession{given.session(),
                         given.language(),
                         given.backend(),
                         limits_of(given.limits()),
                         dictionary_of(given.env()),
                         dictionary_of(given.labels()),
                         given.opening()};
    }
    case v1::Start::kCloseSession:
      return CloseSession{start.close_session().session(), start.close_session().opening()};
    case v1::Start::kListFiles: {
      const v1::ListFilesRequest& given = start.list_files();
      return ListFiles{given.path().empty() ? "." : given.path(), given.session(),
                       given.recursive()};
    }
    case v1::Start::kReadFile:
      return ReadFile{start.read_file().path(), start.read_file().session()};
    case v1::Start::kWriteFile: {
      v1::WriteFileRequest& given = *start.mutable_write_file();
      return WriteFile{given.path(), std::move(*given.mutable_content()), given.session(),
                       given.mode()};
    }
    case v1::Start::kSaveWorkspace: return SaveWorkspace{start.save_workspace().session()};
    case v1::Start::kRestoreWorkspace: {
      v1::RestoreWorkspaceRequest& given = *start.mutable_restore_workspace();
      return RestoreWorkspace{std::move(*given.mutable_archive()), given.session()};
    }
    case v1::Start::kConnect:
      return Connect{narrow(start.connect().port(), "port"), start.connect().session()};
    default:
      throw Error("BadRequest",
                  "the first message must be a `start`, with an action that this server knows");
  }
}

v1::Result to_message(Result result) {
  v1::Result message;
  message.set_id(to_utf8(result.id));
  message.set_status(status_of(result.status));
  if (result.exit_code) message.set_exit_code(*result.exit_code);
  message.set_stdout(std::move(result.out));
  message.set_stderr(std::move(result.err));
  message.set_stdout_dropped(result.out_dropped);
  message.set_stderr_dropped(result.err_dropped);
  if (result.error) {
    v1::Failure& error = *message.mutable_error();
    error.set_name(to_utf8(result.error->name));
    error.set_message(to_utf8(result.error->message));
    error.set_traceback(to_utf8(result.error->traceback));
  }
  add_products(result, message);
  message.set_state_lost(result.state_lost);
  message.set_backend(to_utf8(result.backend));
  message.set_isolation(to_utf8(result.isolation));
  message.set_attempts(result.attempts);
  message.set_duration_ms(result.duration.count());
  message.set_session(result.session);
  message.set_workspace(to_utf8(result.workspace));
  message.set_opening(result.opening);
  return message;
}

v1::Backend to_message(const BackendReport& report) {
  v1::Backend message;
  message.set_name(to_utf8(report.name));
  message.set_plugin(to_utf8(report.plugin));
  message.set_is_default(report.is_default);
  message.set_usable(report.usable);
  message.set_problem(to_utf8(report.problem));
  message.set_isolation(to_utf8(report.isolation));
  for (const std::string& ability : report.abilities) message.add_abilities(to_utf8(ability));
  for (const auto& [limit, how] : report.limits) (*message.mutable_limits())[limit] = to_utf8(how);
  for (const std::string& remark : report.notes) message.add_notes(to_utf8(remark));
  return message;
}

grpc::StatusCode code_for(const Error& error) {
  using Code = grpc::StatusCode;
  static const std::map<std::string, Code> kCodes{
      {"Unauthenticated", Code::UNAUTHENTICATED},    {"Forbidden", Code::PERMISSION_DENIED},
      {"UnknownSession", Code::NOT_FOUND},           {"UnknownService", Code::NOT_FOUND},
      {"SessionExists", Code::ALREADY_EXISTS},       {"IdInUse", Code::ALREADY_EXISTS},
      {"QueueFull", Code::RESOURCE_EXHAUSTED},       {"TooManySessions", Code::RESOURCE_EXHAUSTED},
      {"TooManyCalls", Code::RESOURCE_EXHAUSTED},    {"SessionClosed", Code::FAILED_PRECONDITION},
      {"SessionExpired", Code::FAILED_PRECONDITION}, {"SessionLost", Code::FAILED_PRECONDITION},
      {"WrongReplica", Code::FAILED_PRECONDITION},   {"ResultForgotten", Code::FAILED_PRECONDITION},
      {"Refused", Code::FAILED_PRECONDITION}};
  if (error.status() == Status::unavailable) return Code::UNAVAILABLE;
  const auto found = kCodes.find(error.name());
  return found == kCodes.end() ? Code::INVALID_ARGUMENT : found->second;
}

}  // namespace sandhost::server
