#pragma once

#include <sandhost/export.h>
#include <sandhost/action.hpp>
#include <sandhost/error_code.hpp>

#include <memory>
#include <stdexcept>
#include <string_view>

namespace sandhost {

struct Client;

SANDHOST_API std::string_view to_string(Status status);

// Says why an action failed: one of sandhost's own errors, or an exception in the sandboxed code.
struct Failure {
  std::string name{};
  std::string message{};
  std::string traceback{};
  // Decide by this, and not by `name`, which sandboxed code can choose.
  ErrorCode code = ErrorCode::other;

  // Returns one of sandhost's own failures, with the name that kErrorTable gives it.
  static Failure of(ErrorCode code, std::string message) {
    return {
        .name = std::string(error_info(code).name), .message = std::move(message), .code = code};
  }
};

// MIME type to data. As in a notebook, binary types such as image/png are in base64.
using Display = Dictionary;

struct Entry {
  enum class Kind : uint8_t { file, directory, symlink, other };
  // Relative to the folder that was listed.
  std::string path{};
  Kind kind = Kind::file;
  uint64_t size = 0;
  uint32_t mode = 0;
  // Seconds since 1970.
  int64_t modified = 0;
};

// A request that the policy refused.
struct Denial {
  std::string binary{};
  std::string host{};
  uint16_t port = 0;
  // CONNECT, with no path, if it was refused before any request was made.
  std::string method{};
  std::string path{};
  std::string reason{};

  bool operator==(const Denial&) const = default;
};

struct Result {
  std::string id{};
  Status status = Status::ok;
  // Set if the code ended by itself. 128 + N means signal N.
  std::optional<int> exit_code{};
  // The exact bytes of standard output and standard error.
  std::string out{};
  std::string err{};
  // How many bytes the output limit took from the middle of each.
  uint64_t out_dropped = 0;
  uint64_t err_dropped = 0;
  std::optional<Failure> error{};
  std::vector<Display> displays{};
  // Those that the run made or changed.
  std::vector<File> files{};
  std::vector<std::string> warnings{};
  // The first 100 that differ.
  std::vector<Denial> denials{};
  // The session's interpreter died, in this run or since the last. Its files remain.
  bool state_lost = false;

  std::string backend{};
  std::string isolation{};
  unsigned attempts = 0;
  std::chrono::duration<double, std::milli> duration{};
  // The part of that spent waiting for its turn.
  std::chrono::duration<double, std::milli> queued{};

  std::string session{};
  std::string workspace{};       // OpenSession
  std::string opening{};         // OpenSession
  std::vector<Entry> entries{};  // ListFiles
  uint16_t port = 0;             // ForwardPort
  // The client that the action was started for, if any.
  std::shared_ptr<const Client> client{};

  bool ok() const { return status == Status::ok; }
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

// Returns `result` if it is ok, and throws its Error if not.
SANDHOST_API Result require_ok(Result result);

}  // namespace sandhost
