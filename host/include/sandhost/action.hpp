// The actions that a host can be asked to carry out.
//
// Each action is a plain struct, to be filled in with designated initializers and given to
// Host::start or Host::run. Its kName and fields() describe it to JSON, gRPC and Python, as
// <sandhost/fields.hpp> explains. docs/contributing.md shows how to add an action.
#pragma once

#include <sandhost/fields.hpp>
#include <sandhost/tool.hpp>

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <variant>
#include <vector>

namespace sandhost {

// The resources that one sandbox may use. A limit that is not set has the config's value, and a
// request may only lower what the config sets. Sizes are in bytes.
struct Limits {
  std::optional<uint64_t> memory{};
  std::optional<double> cpus{};
  std::optional<uint64_t> processes{};
  std::optional<uint64_t> disk{};
  // The output limit applies to standard output and to standard error separately.
  std::optional<uint64_t> output{};
  // The number of GPUs that the sandbox gets. The default is none.
  std::optional<uint64_t> gpus{};
  // The CPU time that all the processes of one run or command may use. The default is no limit.
  std::optional<Duration> cpu_time{};

  bool operator==(const Limits&) const = default;

  static constexpr std::string_view kName = "limits";
  static void fields(auto& self, auto&& visit) {
    visit({"memory", Field::size}, self.memory);
    visit({"disk", Field::size}, self.disk);
    visit({"output", Field::size}, self.output);
    visit({"cpus"}, self.cpus);
    visit({"processes"}, self.processes);
    visit({"gpus"}, self.gpus);
    visit({"cpu_time"}, self.cpu_time);
  }
};

// A file that a request brings, or that a result returns.
struct File {
  // The path is relative to the working folder.
  std::string path{};
  std::string content{};
  // The host sets this in a result, and ignores it in a request.
  std::string mime_type{};
  // The file's permissions. In a request, zero gives it the usual ones.
  uint32_t mode = 0;

  static constexpr std::string_view kName = "file";
  static void fields(auto& self, auto&& visit) {
    visit({"path", Field::required | Field::path}, self.path);
    visit({"mode", Field::sparse}, self.mode);
    visit({"mime_type"}, self.mime_type);
    visit({"content", Field::required | Field::bytes | Field::flattened}, self.content);
  }
};

// Runs code in a fresh sandbox, or as the next cell of `session`.
struct Request {
  std::string code{};
  // If this is empty, the language is the session's, or else Python.
  std::string language{};
  // The id names the request in its result, the log and the audit log. If this is empty, the host
  // picks one.
  std::string id{};
  // If this is empty, the config's routes choose the backend.
  std::string backend{};
  // One of the `images` that the backend lists. If this is empty, the sandbox has the backend's
  // own.
  std::string image{};
  std::string session{};
  // The timeout counts from when the code is sent to its sandbox, less any wait for a CPU or for
  // a tool.
  std::optional<Duration> timeout{};
  Limits limits{};
  // The code's standard input.
  std::string input{};
  // The code's environment variables. None of the caller's own is passed on.
  Dictionary env{};
  // The config's routes match on these labels.
  Dictionary labels{};
  // These files are written to the working folder before the code starts.
  std::vector<File> files{};
  // Whether the code may run again if its sandbox is lost.
  bool idempotent = false;
  // Whether to open `session` if there has been none of that name. A session that has ended is
  // still refused, unless `replaces_ended_session` is set.
  bool opens_session = false;
  // Whether to close `session` after this run.
  bool closes_session = false;
  // Whether to run the code in a session as a script, which shares the files but no variables.
  bool as_script = false;
  // Whether to leave `files` and `deleted` out of the result.
  bool omits_files = false;
  // The W3C trace that the request is a part of, as 32 lower-case hex digits. The logs show it
  // beside the id.
  std::string trace_id{};
  // With `opens_session`, whether a new session takes the place of one that has ended. The result
  // then has `state_lost`, and a warning.
  bool replaces_ended_session = false;
  // The functions of the caller's that the code may call while it runs.
  std::vector<Tool> tools{};
  ToolLimits tool_limits{};

  static constexpr std::string_view kName = "run";
  static void fields(auto& self, auto&& visit) {
    visit({"code", Field::required}, self.code);
    visit({"session", Field::identifier}, self.session);
    visit({"language"}, self.language);
    visit({"backend"}, self.backend);
    visit({"image"}, self.image);
    visit({"limits"}, self.limits);
    visit({"env"}, self.env);
    visit({"labels"}, self.labels);
    visit({"id", Field::identifier}, self.id);
    visit({"timeout"}, self.timeout);
    visit({"stdin", Field::bytes}, self.input);
    visit({"files"}, self.files);
    visit({"idempotent"}, self.idempotent);
    visit({"opens_session"}, self.opens_session);
    visit({"closes_session"}, self.closes_session);
    visit({"as_script"}, self.as_script);
    visit({"omits_files"}, self.omits_files);
    visit({"trace_id"}, self.trace_id);
    visit({"replaces_ended_session"}, self.replaces_ended_session);
    visit({"tools"}, self.tools);
    visit({"tool_limits"}, self.tool_limits);
  }
};

// Opens a session. The result has its `session`, `workspace`, `opening` and `durable`. Fields that
// have no comment mean what they do in Request. A session that comes from the store keeps its own
// language, backend, limits, env and labels, except for those that are given here.
struct OpenSession {
  // If this is empty, the host picks a name that cannot be guessed.
  std::string session{};
  std::string language{};
  std::string backend{};
  // One of the `images` that the backend lists. If this is empty, the sandbox has the backend's
  // own.
  std::string image{};
  Limits limits{};
  Dictionary env{};
  Dictionary labels{};
  // A token that tells this session from earlier and later ones of the same name. If it is empty,
  // the host picks one. A durable session that exists keeps its own.
  std::string opening{};
  // Whether the session outlives the host. If there is a durable session of this name, the action
  // attaches to it, and wakes it if need be.
  bool durable = false;
  // The id of a snapshot, from which a new session starts.
  std::string snapshot{};
  // These two name the request that opens the session, and not the session.
  std::string id{};
  std::string trace_id{};

  static constexpr std::string_view kName = "open_session";
  static void fields(auto& self, auto&& visit) {
    visit({"session", Field::identifier}, self.session);
    visit({"language"}, self.language);
    visit({"backend"}, self.backend);
    visit({"image"}, self.image);
    visit({"limits"}, self.limits);
    visit({"env"}, self.env);
    visit({"labels"}, self.labels);
    visit({"opening"}, self.opening);
    visit({"durable"}, self.durable);
    visit({"snapshot"}, self.snapshot);
    visit({"id", Field::identifier}, self.id);
    visit({"trace_id"}, self.trace_id);
  }
};

// Closes a session, and finishes once its sandbox is gone. A durable session is saved and stays in
// the store, and any other ends. Closing a session that has already ended succeeds.
struct CloseSession {
  std::string session{};
  // If this is set, the session is closed only if it was opened with this token.
  std::string opening{};

  static constexpr std::string_view kName = "close_session";
  static void fields(auto& self, auto&& visit) {
    visit(kSessionField, self.session);
    visit({"opening"}, self.opening);
  }
};

// Saves a session and frees its sandbox. The session's next action wakes it.
struct SleepSession {
  std::string session{};

  static constexpr std::string_view kName = "sleep_session";
  static void fields(auto& self, auto&& visit) { visit(kSessionField, self.session); }
};

// Ends a session, durable or not, and removes it from the store.
struct DeleteSession {
  std::string session{};
  // The client whose session it is, if that is not the caller. Only the host's owner and an admin
  // may name one.
  std::string client{};

  static constexpr std::string_view kName = "delete_session";
  static void fields(auto& self, auto&& visit) {
    visit(kSessionField, self.session);
    visit({"client"}, self.client);
  }
};

// Lists the caller's sessions, as the result's `sessions`. The host's owner and an admin get every
// client's.
struct ListSessions {
  // Whether to list snapshots instead.
  bool snapshots = false;

  static constexpr std::string_view kName = "list_sessions";
  static void fields(auto& self, auto&& visit) { visit({"snapshots"}, self.snapshots); }
};

// Stores a copy of a session as it is after its earlier cells. The result has the `snapshot`, and
// its warnings name what was left out.
struct TakeSnapshot {
  std::string session{};
  // Whether the snapshot outlives the host. That of a durable session always does.
  bool durable = false;
  // A snapshot that is not durable is deleted when its session ends, unless this is set. It then
  // lasts until DeleteSnapshot, or until the host closes.
  bool outlives_session = false;

  static constexpr std::string_view kName = "take_snapshot";
  static void fields(auto& self, auto&& visit) {
    visit(kSessionField, self.session);
    visit({"durable"}, self.durable);
    visit({"outlives_session"}, self.outlives_session);
  }
};

// Removes a snapshot from the store. Sessions that started from it are not affected.
struct DeleteSnapshot {
  std::string snapshot{};
  // This means what it does in DeleteSession.
  std::string client{};

  static constexpr std::string_view kName = "delete_snapshot";
  static void fields(auto& self, auto&& visit) {
    visit({"snapshot", Field::required}, self.snapshot);
    visit({"client"}, self.client);
  }
};

// Gives a session the files and variables of a snapshot, in a new sandbox.
struct Rollback {
  std::string snapshot{};
  std::string session{};

  static constexpr std::string_view kName = "rollback";
  static void fields(auto& self, auto&& visit) {
    visit(kSessionField, self.session);
    visit({"snapshot", Field::required}, self.snapshot);
  }
};

// Makes copies of a session, which are the result's `sessions`. They are not durable, and each is
// asleep until its first action.
struct ForkSession {
  std::string session{};
  uint32_t count = 1;

  static constexpr std::string_view kName = "fork_session";
  static void fields(auto& self, auto&& visit) {
    visit(kSessionField, self.session);
    visit({"count"}, self.count);
  }
};

// The size of a terminal, in characters.
struct TerminalSize {
  uint16_t columns = 80;
  uint16_t rows = 24;

  static constexpr std::string_view kName = "terminal_size";
  static void fields(auto& self, auto&& visit) {
    visit({"columns"}, self.columns);
    visit({"rows"}, self.rows);
  }
};

// Starts a program in a session, with no shell. Commands run beside each other and beside cells.
struct Command {
  // The program, followed by its arguments.
  std::vector<std::string> arguments{};
  std::string session{};
  // The folder in which the program starts. It follows the rules for the paths of files, below.
  std::string folder{};
  Dictionary env{};
  // The program's standard input.
  std::string input{};
  std::optional<Duration> timeout{};
  // A background command has no timeout unless one is given, and its session counts as idle.
  bool background = false;
  // If this is set, the program runs in the background on a terminal, and all of its output is
  // standard output.
  std::optional<TerminalSize> terminal{};
  // Whether a background command keeps its session from counting as idle.
  bool keeps_session = false;
  // Whether the result names the files that were written, in `entries`, and deleted meanwhile.
  bool lists_changes = false;
  // These two mean what they do in Request.
  std::string id{};
  std::string trace_id{};

  static constexpr std::string_view kName = "command";
  static void fields(auto& self, auto&& visit) {
    visit(kSessionField, self.session);
    visit({"arguments", Field::required | Field::path}, self.arguments);
    visit({"folder", Field::path}, self.folder);
    visit({"env"}, self.env);
    visit({"stdin", Field::bytes}, self.input);
    visit({"timeout"}, self.timeout);
    visit({"background"}, self.background);
    visit({"terminal"}, self.terminal);
    visit({"keeps_session"}, self.keeps_session);
    visit({"lists_changes"}, self.lists_changes);
    visit({"id", Field::identifier}, self.id);
    visit({"trace_id"}, self.trace_id);
  }
};

// In the actions on files, a relative path stays within the working folder. An absolute path
// reaches what the code can, except /proc and /dev.

// Reads a file in a session. The content is the operation's output.
struct ReadFile {
  std::string path{};
  std::string session{};

  static constexpr std::string_view kName = "read_file";
  static void fields(auto& self, auto&& visit) {
    visit(kSessionField, self.session);
    visit({"path", Field::required | Field::path}, self.path);
  }
};

// Writes a file in a session, and makes any missing folders. The file appears
// whole or not at all.
struct WriteFile {
  std::string path{};
  // Any streamed input is appended to this.
  std::string content{};
  std::string session{};
  // Zero keeps an existing file's permissions.
  uint32_t mode = 0;

  static constexpr std::string_view kName = "write_file";
  static void fields(auto& self, auto&& visit) {
    visit(kSessionField, self.session);
    visit({"path", Field::required | Field::path}, self.path);
    visit({"content", Field::bytes | Field::upload}, self.content);
    visit({"mode"}, self.mode);
  }
};

// Lists a folder in a session. The listing is the result's `entries`.
struct ListFiles {
  std::string path = ".";
  std::string session{};
  bool recursive = false;

  static constexpr std::string_view kName = "list_files";
  static void fields(auto& self, auto&& visit) {
    visit(kSessionField, self.session);
    visit({"path", Field::path}, self.path);
    visit({"recursive"}, self.recursive);
  }
};

// Describes a file, or a symlink itself. The result has one item in `entries`.
struct Stat {
  std::string path{};
  std::string session{};

  static constexpr std::string_view kName = "stat";
  static void fields(auto& self, auto&& visit) {
    visit(kSessionField, self.session);
    visit({"path", Field::required | Field::path}, self.path);
  }
};

// Makes a folder and any missing parents. A folder that exists is left as it is.
struct MakeDir {
  std::string path{};
  std::string session{};
  // Zero gives the folder the usual permissions.
  uint32_t mode = 0;

  static constexpr std::string_view kName = "make_dir";
  static void fields(auto& self, auto&& visit) {
    visit(kSessionField, self.session);
    visit({"path", Field::required | Field::path}, self.path);
    visit({"mode"}, self.mode);
  }
};

// Gives a file or a folder the path `destination`, and makes any missing folders. A file that has
// that path is replaced.
struct Move {
  std::string path{};
  std::string destination{};
  std::string session{};

  static constexpr std::string_view kName = "move";
  static void fields(auto& self, auto&& visit) {
    visit(kSessionField, self.session);
    visit({"path", Field::required | Field::path}, self.path);
    visit({"destination", Field::required | Field::path}, self.destination);
  }
};

// Removes a file, a symlink or an empty folder.
struct Remove {
  std::string path{};
  std::string session{};
  // Whether to remove a folder with all that it holds.
  bool recursive = false;

  static constexpr std::string_view kName = "remove";
  static void fields(auto& self, auto&& visit) {
    visit(kSessionField, self.session);
    visit({"path", Field::required | Field::path}, self.path);
    visit({"recursive"}, self.recursive);
  }
};

// Reports the changes below a folder until it is cancelled. Its output must be streamed, and is a
// line of JSON for each change. docs/files.md has the keys.
struct Watch {
  std::string path = ".";
  std::string session{};

  static constexpr std::string_view kName = "watch";
  static void fields(auto& self, auto&& visit) {
    visit(kSessionField, self.session);
    visit({"path", Field::path}, self.path);
  }
};

// Exchanges changes between the caller's folder and a session's working folder. The input and the
// output must be streamed, and only a Folder, from <sandhost/folder.hpp>, writes and reads them.
struct SyncFolder {
  std::string session{};
  // If this is set, a later session of the same name is refused.
  std::string opening{};

  static constexpr std::string_view kName = "sync_folder";
  static void fields(auto& self, auto&& visit) {
    visit(kSessionField, self.session);
    visit({"opening"}, self.opening);
  }
};

// Packs a session's working folder. The operation's output is a tar archive, and the result's
// warnings name what was skipped.
struct SaveWorkspace {
  std::string session{};

  static constexpr std::string_view kName = "save_workspace";
  static void fields(auto& self, auto&& visit) { visit(kSessionField, self.session); }
};

// Unpacks an uncompressed tar archive over a session's working folder.
struct RestoreWorkspace {
  // Any streamed input is appended to this.
  std::string archive{};
  std::string session{};

  static constexpr std::string_view kName = "restore_workspace";
  static void fields(auto& self, auto&& visit) {
    visit(kSessionField, self.session);
    visit({"archive", Field::bytes | Field::upload}, self.archive);
  }
};

// Connects to a TCP port on the sandbox's loopback. The operation's input and output are the two
// directions of the connection.
struct Connect {
  uint16_t port = 0;
  std::string session{};

  static constexpr std::string_view kName = "connect";
  static void fields(auto& self, auto&& visit) {
    visit(kSessionField, self.session);
    visit({"port", Field::required}, self.port);
  }
};

// Listens on this machine's 127.0.0.1 until the session ends, and forwards each connection to
// `port` in the sandbox. The result's `port` is the one that the host listens on.
struct ForwardPort {
  uint16_t port = 0;
  std::string session{};

  static constexpr std::string_view kName = "forward_port";
  // A server must not listen on a client's behalf. Its client listens, and sends Connect.
  static constexpr bool kInProcess = true;
  static void fields(auto& self, auto&& visit) {
    visit(kSessionField, self.session);
    visit({"port", Field::required}, self.port);
  }
};

// Any one action. This is the only list of them.
using Action = std::variant<Request, OpenSession, CloseSession, Command, ReadFile, WriteFile,
                            ListFiles, SaveWorkspace, RestoreWorkspace, Connect, ForwardPort, Stat,
                            MakeDir, Move, Remove, Watch, SyncFolder, SleepSession, DeleteSession,
                            ListSessions, TakeSnapshot, DeleteSnapshot, Rollback, ForkSession>;

// An action that only an embedded host carries out, and that the proto therefore does not have.
template <class T>
concept InProcessAction = requires { requires T::kInProcess; };

// Returns the name of an action, such as "read_file". The text is static.
inline std::string_view action_name(const Action& action) {
  return std::visit([](const auto& each) { return each.kName; }, action);
}

// An action that has a `session`.
template <class T>
concept SessionAction = requires(T action) { action.session; };

// Returns the name of the session that an action is for, which is empty if it has none.
inline std::string_view session_of(const Action& action) {
  const auto name = []<class T>(const T& each) -> std::string_view {
    if constexpr (SessionAction<T>) return each.session;
    return {};
  };
  return std::visit(name, action);
}

// Sets an action's `session`, if it has one.
inline void set_session(Action& action, const std::string& session) {
  const auto set = [&]<class T>(T& each) {
    if constexpr (SessionAction<T>) each.session = session;
  };
  std::visit(set, action);
}

// An action whose caller may give it an `id` and a `trace_id`. The host picks every other's id.
template <class T>
concept TracedAction = requires(T action) {
  action.id;
  action.trace_id;
};

// Calls visit(std::type_identity<T>()) for each type T that an Action can hold.
void for_each_action_type(auto&& visit) {
  [&]<class... T>(std::type_identity<std::variant<T...>>) {
    (visit(std::type_identity<T>()), ...);
  }(std::type_identity<Action>());
}

// Chooses which of an action's byte streams go through its Operation.
struct Streaming {
  // Whether more input follows by Operation::write, until Operation::close_input.
  bool input = false;
  // Whether output comes by Operation::read. Only a Request's output is in the result as well.
  bool output = false;
  // With `output`, this leaves a Request's output out of the result and lifts the default output
  // limit. A limit that the config or the request sets still holds, as does the default one on a
  // backend that takes each request whole.
  bool output_only = false;
  // With `output`, this holds back the start of a UTF-8 character until the rest has come, so that
  // each chunk can be decoded alone. No byte is changed or dropped.
  bool whole_characters = false;
  // Whether the caller takes the calls to a Request's tools from Operation::next_call, and answers
  // them. The tools' own functions are then not used.
  bool tool_calls = false;
};

}  // namespace sandhost
