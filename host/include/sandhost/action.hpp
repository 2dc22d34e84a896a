// What a host can be asked to do.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace sandhost {

using Duration = std::chrono::milliseconds;
using Dictionary = std::map<std::string, std::string>;

// Sizes are in bytes. A request may only lower what the config sets.
struct Limits {
  std::optional<uint64_t> memory{};
  std::optional<double> cpus{};
  std::optional<uint64_t> processes{};
  std::optional<uint64_t> disk{};
  // For each of standard output and standard error.
  std::optional<uint64_t> output{};
  // How many it gets. The default is none.
  std::optional<uint64_t> gpus{};

  bool operator==(const Limits&) const = default;
};

struct File {
  // Relative to the working folder.
  std::string path{};
  std::string content{};
  // Set on the files in a result.
  std::string mime_type{};
  // Permissions for an input file. Zero: the usual ones.
  uint32_t mode = 0;
};

// Runs code: in a fresh sandbox, or as the next cell of `session`.
struct Request {
  std::string code{};
  // Empty: the session's, or Python.
  std::string language{};
  // Comes back in the result.
  std::string id{};
  std::string backend{};
  std::string session{};
  std::optional<Duration> timeout{};
  Limits limits{};
  // Standard input.
  std::string input{};
  Dictionary env{};
  Dictionary labels{};
  std::vector<File> files{};
  // Whether the code may run again if its sandbox is lost.
  bool idempotent = false;
  // Opens `session` if there has been none of that name. An expired one is still refused.
  bool opens_session = false;
  bool closes_session = false;
};

// The result has the session's name and its working folder.
struct OpenSession {
  // Empty: the host picks a name that cannot be guessed.
  std::string session{};
  std::string language{};
  std::string backend{};
  Limits limits{};
  Dictionary env{};
  Dictionary labels{};
  // Tells this opening from others of the same name. Empty: the host picks one.
  std::string opening{};
};

// Ends once the sandbox is gone. Closing a session that has already ended succeeds.
struct CloseSession {
  std::string session{};
  // If set, any other opening of that name is left alone.
  std::string opening{};
};

struct TerminalSize {
  uint16_t columns = 80;
  uint16_t rows = 24;
};

// Starts a program, with no shell. Commands run beside each other and beside cells.
struct Command {
  std::vector<std::string> arguments{};
  std::string session{};
  // Where it starts, within the working folder.
  std::string folder{};
  Dictionary env{};
  std::string input{};
  std::optional<Duration> timeout{};
  // Has no timeout unless one is given, and does not keep the session from being idle.
  bool background = false;
  // Runs on a terminal, in the background. All of its output is then standard output.
  std::optional<TerminalSize> terminal{};
  // Keeps the session from being idle even in the background, because someone waits for it.
  bool keeps_session = false;
};

// The content is the operation's output.
struct ReadFile {
  std::string path{};
  std::string session{};
};

// Makes any missing folders. The file appears whole or not at all.
struct WriteFile {
  std::string path{};
  std::string content{};
  std::string session{};
  // Zero keeps an existing file's permissions.
  uint32_t mode = 0;
};

struct ListFiles {
  std::string path = ".";
  std::string session{};
  bool recursive = false;
};

// The operation's output is a tar archive. Warnings name what was skipped.
struct SaveWorkspace {
  std::string session{};
};

// Unpacks an uncompressed tar archive over the working folder.
struct RestoreWorkspace {
  std::string archive{};
  std::string session{};
};

// The operation's input and output are a TCP connection to the sandbox's loopback.
struct Connect {
  uint16_t port = 0;
  std::string session{};
};

// Listens on this machine's 127.0.0.1 until the session ends. The result has the port.
struct ForwardPort {
  uint16_t port = 0;
  std::string session{};
};

using Action = std::variant<Request, OpenSession, CloseSession, Command, ReadFile, WriteFile,
                            ListFiles, SaveWorkspace, RestoreWorkspace, Connect, ForwardPort>;

// Which of an action's byte streams go through its Operation.
struct Streaming {
  // More input follows by Operation::write, until Operation::close_input.
  bool input = false;
  // Output comes by Operation::read. Only a Request's is in the result as well.
  bool output = false;
  // With `output`: a Request's output is left out of the result, so the default output limit is
  // lifted. A limit that the config or the request sets still holds, as does the default one on a
  // backend that takes each request whole.
  bool output_only = false;
};

}  // namespace sandhost
