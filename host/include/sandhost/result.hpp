// The result in which every action ends, and the exception for calls that have no result.
#pragma once

#include <sandhost/export.h>
#include <sandhost/action.hpp>
#include <sandhost/error_code.hpp>
#include <sandhost/fields.hpp>

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace sandhost {

struct Client;

template <>
struct EnumNames<Status> {
  static constexpr std::string_view kName = "status";
  static constexpr std::array kValues{"ok",        "error",    "timeout",     "out_of_memory",
                                      "cancelled", "rejected", "unavailable", "lost"};
};

// Returns the name that JSON has for a status, such as "out_of_memory". The text is static.
SANDHOST_API std::string_view to_string(Status status);

// Says why an action failed: one of sandhost's own errors, or an exception in the sandboxed code.
struct Failure {
  std::string name{};
  std::string message{};
  // Only an exception in the sandboxed code has a traceback.
  std::string traceback{};
  // Decide by the code, and not by `name`, which sandboxed code can choose. In JSON and the proto,
  // the code is given by its name, and is absent for ErrorCode::other.
  ErrorCode code = ErrorCode::other;

  // Returns one of sandhost's own failures, with the name that kErrorTable gives it.
  static Failure of(ErrorCode code, std::string message) {
    return {
        .name = std::string(error_info(code).name), .message = std::move(message), .code = code};
  }

  static constexpr std::string_view kName = "failure";
  static void fields(auto& self, auto&& visit) {
    visit({"name"}, self.name);
    visit({"message"}, self.message);
    visit({"traceback"}, self.traceback);
    visit({"code", Field::sparse}, self.code);
  }
};

// A value that the code displayed, in each of its MIME types. As in a notebook, binary types such
// as image/png are in base64.
using Display = Dictionary;

// An item in the listing of a folder.
struct Entry {
  enum class Kind : uint8_t { file, directory, symlink, other };
  // The path is relative to the folder that was listed. Stat repeats the path that it was given.
  std::string path{};
  Kind kind = Kind::file;
  uint64_t size = 0;
  uint32_t mode = 0;
  // The time of the last change, in seconds since 1970.
  int64_t modified = 0;

  static constexpr std::string_view kName = "entry";
  static void fields(auto& self, auto&& visit) {
    visit({"path"}, self.path);
    visit({"kind"}, self.kind);
    visit({"size"}, self.size);
    visit({"mode"}, self.mode);
    visit({"modified"}, self.modified);
  }
};

template <>
struct EnumNames<Entry::Kind> {
  static constexpr std::string_view kName = "entry_kind";
  static constexpr std::array kValues{"file", "directory", "symlink", "other"};
};

// A network request that the policy refused.
struct Denial {
  // The path of the program that made the request.
  std::string binary{};
  std::string host{};
  uint16_t port = 0;
  // If the connection itself was refused, the method is CONNECT and the path is empty.
  std::string method{};
  std::string path{};
  std::string reason{};

  bool operator==(const Denial&) const = default;

  static constexpr std::string_view kName = "denial";
  static void fields(auto& self, auto&& visit) {
    visit({"binary"}, self.binary);
    visit({"host"}, self.host);
    visit({"port"}, self.port);
    visit({"method"}, self.method);
    visit({"path"}, self.path);
    visit({"reason"}, self.reason);
  }
};

// Describes a session or a snapshot.
struct SessionInfo {
  // The name of the session, or the id of the snapshot.
  std::string name{};
  // The client is empty for the host's owner.
  std::string client{};
  std::string backend{};
  std::string language{};
  Dictionary labels{};
  bool durable = false;
  // A session is asleep if no host has a sandbox for it.
  bool asleep = false;
  // The time of the last save in seconds since 1970, or zero, and the size of that save.
  int64_t saved = 0;
  uint64_t size = 0;
  // These two mean what they do in Result.
  std::string workspace{};
  std::string opening{};
  // If the save cannot be read, this says why, and other fields may be empty.
  std::string problem{};

  static constexpr std::string_view kName = "session_info";
  static void fields(auto& self, auto&& visit) {
    visit({"name"}, self.name);
    visit({"client", Field::nullable}, self.client);
    visit({"backend"}, self.backend);
    visit({"language"}, self.language);
    visit({"labels"}, self.labels);
    visit({"durable"}, self.durable);
    visit({"asleep"}, self.asleep);
    visit({"saved"}, self.saved);
    visit({"size"}, self.size);
    visit({"workspace"}, self.workspace);
    visit({"opening"}, self.opening);
    visit({"problem", Field::nullable}, self.problem);
  }
};

// What all the processes of a run or a command used. Both are zero for any other action.
struct Usage {
  Elapsed cpu{};
  uint64_t peak_memory_bytes = 0;

  static constexpr std::string_view kName = "usage";
  static void fields(auto& self, auto&& visit) {
    visit({"cpu_ms"}, self.cpu);
    visit({"peak_memory_bytes"}, self.peak_memory_bytes);
  }
};

// Where an action's time went.
struct Timing {
  // The time that the action spent waiting for its turn.
  Elapsed queued{};
  // The time that it took to get a sandbox and give it the input files.
  Elapsed start{};
  // The time from when the code was sent until its result was back.
  Elapsed run{};
  // The part of `run` that was lost because other work had the CPUs.
  Elapsed cpu_wait{};

  static constexpr std::string_view kName = "timing";
  static void fields(auto& self, auto&& visit) {
    visit({"queued_ms"}, self.queued);
    visit({"start_ms"}, self.start);
    visit({"run_ms"}, self.run);
    visit({"cpu_wait_ms", Field::sparse}, self.cpu_wait);
  }
};

// How an action ended, and what it produced. docs/requests.md describes each field at length.
struct Result {
  // The action's id, or the one that the host picked for it.
  std::string id{};
  Status status = Status::ok;
  // The exit code is set only if the code ended by itself. 128 + N means signal N.
  std::optional<int> exit_code{};
  // The exact bytes of standard output and standard error.
  std::string out{};
  std::string err{};
  // The number of bytes that the output limit took from the middle of each stream.
  uint64_t out_dropped = 0;
  uint64_t err_dropped = 0;
  // The error is not set for success, nor for a plain non-zero exit.
  std::optional<Failure> error{};
  std::vector<Display> displays{};
  // The regular files that the run made or changed.
  std::vector<File> files{};
  // Remarks for the caller, such as why a file was not returned.
  std::vector<std::string> warnings{};
  // The first 100 distinct requests that the policy refused.
  std::vector<Denial> denials{};
  // Whether the session's interpreter died, in this run or since the last. Its files remain.
  bool state_lost = false;

  // The backend that took the action, and how that backend isolates code.
  std::string backend{};
  std::string isolation{};
  // The number of sandboxes that were asked for.
  unsigned attempts = 0;
  // The time from the request to its result.
  Elapsed duration{};

  // The session that the action was in, if any.
  std::string session{};
  // OpenSession sets the working folder, as the code sees it, and the token for CloseSession. A
  // later result has the folder too if its warnings may say that it has moved.
  std::string workspace{};
  std::string opening{};
  // ListFiles sets the entries, Stat sets one, and a Command may list the files that it wrote.
  std::vector<Entry> entries{};
  // ForwardPort sets the port that it listens on.
  uint16_t port = 0;
  // The client that the action was started for, if any. Only C++ has this member.
  std::shared_ptr<const Client> client{};
  // The paths of the files and symlinks that the run deleted.
  std::vector<std::string> deleted{};
  // Whether the session outlives the host or, for TakeSnapshot, whether the snapshot does.
  bool durable = false;
  // TakeSnapshot sets the snapshot's id.
  std::string snapshot{};
  // ListSessions and ForkSession set the sessions.
  std::vector<SessionInfo> sessions{};
  Usage usage{};
  Timing timing{};
  // The action's `trace_id`, if it had one.
  std::string trace_id{};

  bool ok() const { return status == Status::ok; }

  static constexpr std::string_view kName = "result";
  static void fields(auto& self, auto&& visit) {
    visit({"id", Field::nullable}, self.id);
    visit({"status", Field::required}, self.status);
    visit({"exit_code"}, self.exit_code);
    visit({"stdout", Field::bytes}, self.out);
    visit({"stderr", Field::bytes}, self.err);
    visit({"error"}, self.error);
    visit({"displays"}, self.displays);
    visit({"files"}, self.files);
    visit({"deleted"}, self.deleted);
    visit({"backend", Field::nullable}, self.backend);
    visit({"isolation", Field::nullable}, self.isolation);
    visit({"attempts"}, self.attempts);
    visit({"duration_ms"}, self.duration);
    visit({"usage"}, self.usage);
    visit({"timing"}, self.timing);
    visit({"stdout_dropped", Field::sparse}, self.out_dropped);
    visit({"stderr_dropped", Field::sparse}, self.err_dropped);
    visit({"state_lost", Field::sparse}, self.state_lost);
    visit({"warnings", Field::sparse}, self.warnings);
    visit({"session", Field::sparse | Field::nullable}, self.session);
    visit({"workspace", Field::sparse | Field::nullable}, self.workspace);
    visit({"opening", Field::sparse | Field::nullable}, self.opening);
    visit({"port", Field::sparse | Field::in_process}, self.port);
    visit({"denials", Field::sparse}, self.denials);
    visit({"entries", Field::sparse}, self.entries);
    visit({"durable", Field::sparse}, self.durable);
    visit({"snapshot", Field::sparse | Field::nullable}, self.snapshot);
    visit({"sessions", Field::sparse}, self.sessions);
    visit({"trace_id", Field::sparse | Field::nullable}, self.trace_id);
  }
};

// The exception thrown by calls that have no Result to put a failure in.
class SANDHOST_API Error : public std::runtime_error {
 public:
  // Makes one of sandhost's own errors, with its usual status or with the one given.
  Error(ErrorCode code, const std::string& message)
      : Error(code, message, error_info(code).status) {}
  Error(ErrorCode code, const std::string& message, Status status)
      : std::runtime_error(message), name_(error_info(code).name), status_(status), code_(code) {}
  // Makes an error from a result's failure, and keeps both its name and its code.
  Error(const Failure& failure, Status status)
      : std::runtime_error(failure.message),
        name_(failure.name),
        status_(status),
        code_(failure.code) {}
  // Makes an error with any name. The code is the one that kErrorTable has for that name, if any.
  Error(std::string name, const std::string& message, Status status = Status::rejected)
      : std::runtime_error(message),
        name_(std::move(name)),
        status_(status),
        code_(error_code_named(name_)) {}

  // The name and the code mean what they do in Failure.
  const std::string& name() const { return name_; }
  ErrorCode code() const { return code_; }
  // Returns the status of a result that reports this error.
  Status status() const { return status_; }
  // Returns this error in the form that a result holds.
  Failure failure() const { return {.name = name_, .message = what(), .code = code_}; }

 private:
  std::string name_;
  Status status_;
  ErrorCode code_;
};

// Returns `result` if it is ok, and otherwise throws its failure as an Error. Code that only exited
// with a non-zero status gives ErrorCode::exit_code.
SANDHOST_API Result require_ok(Result result);

}  // namespace sandhost
