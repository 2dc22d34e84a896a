// What the host and the guest say to each other. It is private: they always ship together.
//
// The guest writes kGreeting, then frames. The host opens a channel by sending a job on a new
// channel number, and the guest closes it with `end`. Channel 0 belongs to the stream itself.
#pragma once

#include <sandhost/error_code.hpp>

#include "protocol/codec.hpp"

namespace sandhost::protocol {

inline constexpr std::string_view kGreeting = "\x01sandhost-guest\x02";
inline constexpr uint32_t kVersion = 2;

// A side may have this much data unacknowledged on one channel, so a slow reader delays no other.
inline constexpr int64_t kWindowBytes = int64_t{2} << 20;
inline constexpr size_t kChunkBytes = size_t{256} << 10;
// A guest that has used its window may still finish what it has begun, up to this total.
inline constexpr int64_t kMaxUnacknowledgedBytes = kWindowBytes + (4 * kChunkBytes);

// What one run may return.
inline constexpr size_t kMaxReturnedFiles = 10000;
inline constexpr uint64_t kMaxReturnedBytes = uint64_t{256} << 20;
inline constexpr size_t kMaxDisplays = 1000;
inline constexpr size_t kMaxDisplayBytes = size_t{32} << 20;
inline constexpr size_t kMaxErrorBytes = size_t{256} << 10;
inline constexpr size_t kMaxWarnings = 100;
inline constexpr size_t kMaxListedFiles = 100000;
inline constexpr size_t kMaxPathBytes = 4096;
inline constexpr size_t kMaxPathDepth = 128;

// Where code finds the proxy, and the files that go with it.
inline constexpr uint16_t kProxyPort = 3128;
inline constexpr std::string_view kEgressFolder = "/tmp/.sandhost-egress";
// In a `peer`, this goes before a path that is only a symlink to a program.
inline constexpr char kAliasMark = '=';

enum class Type : uint8_t {
  // The stream.
  hello,      // guest: Hello
  setup,      // host: Setup
  heartbeat,  // host
  timeout,    // host, in a script: a uint64_t of milliseconds that its run may take

  // Jobs, from the host.
  ping,
  warm,        // Language
  run,         // Run
  command,     // Command
  read_file,   // FileRequest
  write_file,  // FileRequest
  list_files,  // FileRequest
  save_workspace,
  restore_workspace,
  confine,  // Confinement
  accept,   // The next connection to the proxy's port. An empty `out` is the end of its output.
  connect,  // a uint32_t port

  // On an open channel, from the host.
  input,  // bytes
  input_end,
  stop,
  signal,  // a uint32_t
  resize,  // TerminalSize

  // On an open channel, from either side.
  credit,  // a uint32_t count of data bytes that were consumed

  // On an open channel, from the guest.
  out,           // bytes
  err,           // bytes
  dropped,       // Dropped
  display_part,  // bytes that the next `display` continues
  display,       // a list of strings: MIME type, data, MIME type, data...
  file,          // FileEntry; its `file_data` follows
  file_data,     // bytes
  entry,         // FileEntry
  peer,          // a list of strings: the programs behind an accepted connection
  owner,         // a uint32_t: the channel of the run or command that now uses that connection
  warning,       // text
  end,           // Outcome
};

constexpr bool opens_channel(Type type) {
  return type >= Type::ping && type <= Type::connect;
}

// Whether a guest's frame of this type counts against its channel's window.
constexpr bool uses_credit(Type type) {
  return type == Type::out || type == Type::err || type == Type::display_part ||
         type == Type::display || type == Type::file || type == Type::file_data ||
         type == Type::entry;
}

using Strings = std::vector<std::string>;

struct Hello {
  uint32_t version = kVersion;
  std::string workspace;
  // Why no code may run here, if the guest has found a reason.
  std::string refusal;
  // Limits that are not as the plugin claims, each as NAME=HOW. HOW is empty if it does not hold.
  Strings limits;
  // For every result of this sandbox's.
  std::string warning;
  static void fields(auto& self, auto& io) {
    io(self.version, self.workspace, self.refusal, self.limits, self.warning);
  }
};

struct Setup {
  // The guest ends everything after this long without a byte from the host.
  uint64_t lease_ms = 0;
  Strings environment;  // NAME=VALUE
  static void fields(auto& self, auto& io) { io(self.lease_ms, self.environment); }
};

enum class Driver : uint8_t { none, python, bash, node };

struct Language {
  std::string name;
  // Without a driver, or for a Bash or node script, "{file}" in here stands for the script.
  Strings command;
  std::string file;
  Driver driver = Driver::none;
  Strings preload;
  static void fields(auto& self, auto& io) {
    io(self.name, self.command, self.file, self.driver, self.preload);
  }
};

// The parts of a policy that the guest enforces.
struct Confinement {
  bool restricts_files = false;
  bool needs_landlock = false;
  // "/sandbox" stands for the workspace.
  Strings read_only;
  Strings read_write;
  // Zero: any.
  uint32_t user = 0;
  uint32_t group = 0;
  // Programs that the policy names, which may be symlinks.
  Strings binaries;
  // The proxy's certificate. Empty: there is no proxy.
  std::string authority;
  // Whether some servers' own certificates will be seen.
  bool trusts_others = false;
  std::string node_script;
  static void fields(auto& self, auto& io) {
    io(self.restricts_files, self.needs_landlock, self.read_only, self.read_write, self.user,
       self.group, self.binaries, self.authority, self.trusts_others, self.node_script);
  }
};

struct Run {
  Language language;
  std::string code;
  Strings environment;
  bool in_session = false;
  // Whether the host will send `input`, and then `input_end`.
  bool has_input = false;
  uint64_t output_limit = 0;
  static void fields(auto& self, auto& io) {
    io(self.language, self.code, self.environment, self.in_session, self.has_input,
       self.output_limit);
  }
};

struct TerminalSize {
  uint16_t columns = 0;
  uint16_t rows = 0;
  static void fields(auto& self, auto& io) { io(self.columns, self.rows); }
};

struct Command {
  Strings arguments;
  Strings environment;
  std::string folder;
  TerminalSize terminal;      // Zero columns: pipes.
  uint64_t output_limit = 0;  // Zero: all of it, as fast as the host gives credit.
  static void fields(auto& self, auto& io) {
    io(self.arguments, self.environment, self.folder, self.terminal, self.output_limit);
  }
};

struct FileRequest {
  std::string path;
  uint32_t mode = 0;  // write_file. Zero keeps an existing file's.
  bool recursive = false;
  static void fields(auto& self, auto& io) { io(self.path, self.mode, self.recursive); }
};

struct Dropped {
  Type stream = Type::out;
  uint64_t bytes = 0;
  static void fields(auto& self, auto& io) { io(self.stream, self.bytes); }
};

enum class FileType : uint8_t { file, directory, symlink, other };

struct FileEntry {
  std::string path;
  FileType kind = FileType::file;
  uint64_t size = 0;
  uint32_t mode = 0;
  int64_t modified = 0;
  static void fields(auto& self, auto& io) {
    io(self.path, self.kind, self.size, self.mode, self.modified);
  }
};

enum class EndReason : uint8_t {
  finished,  // The code ran to its end, or the job was done.
  stopped,   // The host's `stop` cut it short.
  out_of_memory,
  failed,  // The error says why. For a run or a command, no code was started.
};

struct Outcome {
  EndReason ending = EndReason::finished;
  int32_t exit_code = 0;
  int32_t signal = 0;
  bool began_without_state = false;
  bool ended_without_state = false;
  std::string error_name;
  std::string error_message;
  std::string traceback;
  // How many of the kernel's out-of-memory kills the guest has seen, and told of, so far.
  uint32_t kernel_kills = 0;
  // Whether the error is an exception that the sandboxed code raised, which can have any name.
  bool raised_by_code = false;

  // Returns which of sandhost's own errors this is, or ErrorCode::other.
  ErrorCode error_code() const {
    return raised_by_code ? ErrorCode::other : error_code_named(error_name);
  }
  static void fields(auto& self, auto& io) {
    io(self.ending, self.exit_code, self.signal, self.began_without_state, self.ended_without_state,
       self.error_name, self.error_message, self.traceback, self.kernel_kills, self.raised_by_code);
  }
};

// The earlier names, until the host has moved to the ones above.
using Malformed = ProtocolError;
using Ending = EndReason;
using Kind = FileType;
using Entry = FileEntry;
using Path = FileRequest;

}  // namespace sandhost::protocol
