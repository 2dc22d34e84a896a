// The messages between the host and the guest. The protocol is private and can change freely,
// because the two always ship together. codec.hpp defines the encoding.
//
// The guest writes kGreeting and then frames. The host opens a channel by sending a job on a new
// channel number, and the guest closes the channel with `end`. Channel 0 is for the stream itself.
//
// Code in the sandbox may have taken over the guest, so the host checks all that it receives.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <sandhost/error_code.hpp>

#include "protocol/codec.hpp"

namespace sandhost::protocol {

// The guest's first bytes. Anything before them was printed by the engine, or by a failed start.
inline constexpr std::string_view kGreeting = "\x01sandhost-guest\x02";
inline constexpr uint32_t kVersion = 8;

// Each side may have this much unacknowledged data on one channel, so that a slow reader delays no
// other channel.
inline constexpr int64_t kWindowBytes = int64_t{2} << 20;
// Bulk data is split into frames of at most this size.
inline constexpr size_t kChunkBytes = size_t{256} << 10;
// A guest that has used its window may still finish the frames that it has begun, up to this total.
inline constexpr int64_t kMaxUnacknowledgedBytes = kWindowBytes + (4 * kChunkBytes);

// These limits bound what one job may return. The guest keeps to them, and the host enforces them.
inline constexpr size_t kMaxReturnedFiles = 10000;
inline constexpr uint64_t kMaxReturnedBytes = uint64_t{256} << 20;
inline constexpr size_t kMaxDisplays = 1000;
inline constexpr size_t kMaxDisplayBytes = size_t{32} << 20;
inline constexpr size_t kMaxErrorBytes = size_t{256} << 10;
inline constexpr size_t kMaxWarnings = 100;
// Past that many warnings, a job may still send this many that sum up others.
inline constexpr size_t kMaxSummaries = 8;
inline constexpr size_t kMaxListedFiles = 100000;
inline constexpr size_t kMaxPathBytes = 4096;
inline constexpr size_t kMaxPathDepth = 128;

// Code reaches the proxy on this port of the sandbox's loopback. The folder holds the files that
// clients need for it, such as its certificate.
inline constexpr uint16_t kProxyPort = 3128;
inline constexpr std::string_view kEgressFolder = "/tmp/.sandhost-egress";
// In a `peer` frame, this character precedes a path that is a symlink to the program before it.
inline constexpr char kAliasMark = '=';

// The type of a frame. The comment on each type names its payload, if it has one.
enum class Type : uint8_t {
  // These frames are on channel 0.
  hello,      // Hello, from the guest.
  setup,      // Setup, from the host.
  heartbeat,  // The host sends this to renew its lease.
  receipt,    // A uint64_t count of the bytes received, from either side. See resumption.hpp.
  goodbye,    // The host will not resume the stream, so the guest must exit.

  // The host sends these frames to start a job. opens_channel() depends on their order.
  ping,
  warm,        // Language
  run,         // Run
  command,     // Command
  read_file,   // FileRequest
  write_file,  // FileRequest
  list_files,  // FileRequest
  stat,        // FileRequest
  make_dir,    // FileRequest
  move,        // FileRequest
  remove,      // FileRequest
  watch,       // FileRequest. The output is a line of JSON for each change.
  sync,  // A uint64_t limit on the changes in the answer. The input and output are tree::Records.
  save_workspace,
  restore_workspace,
  save,       // Save. The output is records, as saved_areas.hpp describes.
  restore,    // Restore. The input is such records.
  work_done,  // The output is a uint64_t that changes by about 100 for each second of CPU time.
  confine,    // Confinement
  accept,     // Relays the next connection to the proxy's port. An empty `out` ends its output.
  tools,      // ToolFolder. tool_calls.hpp describes the input and the output.
  connect,    // A uint32_t port.

  // The host sends these frames on an open channel.
  input,  // Raw bytes.
  input_end,
  stop,
  signal,  // A uint32_t signal number.
  resize,  // TerminalSize

  // Either side sends this frame on an open channel.
  credit,  // A uint32_t count of the data bytes that it has consumed.

  // The guest sends these frames on an open channel.
  out,           // Raw bytes.
  err,           // Raw bytes.
  dropped,       // Dropped
  display_part,  // The leading bytes of a `display` that is too long for one frame.
  display,       // Strings that alternate between a MIME type and its data.
  file,          // FileEntry, for a file whose content follows in `file_data` frames.
  file_data,     // Raw bytes.
  deleted,       // The raw path of a file that a run has deleted.
  entry,         // FileEntry
  busy,          // The job is at work, though it has nothing to send.
  cpu_report,    // CpuReport
  cut,           // A save has taken what it needs, so cells may run again.
  peer,          // Strings: the program that made an accepted connection, then its ancestors.
  owner,         // A uint32_t: the channel of the run or command that is using that connection.
  warning,       // Raw text.
  end,           // Outcome
};

// Returns whether a frame of this type starts a job.
constexpr bool opens_channel(Type type) {
  return type >= Type::ping && type <= Type::connect;
}

// Returns whether a job of this type is the host's own, and so is not a use of the session.
constexpr bool is_housekeeping(Type type) {
  return type == Type::save || type == Type::work_done;
}

// Returns whether a frame of this type from the guest counts against its channel's window.
constexpr bool uses_credit(Type type) {
  return type == Type::out || type == Type::err || type == Type::display_part ||
         type == Type::display || type == Type::file || type == Type::file_data ||
         type == Type::deleted || type == Type::entry;
}

using Strings = std::vector<std::string>;

// The guest's first frame.
struct Hello {
  uint32_t version = kVersion;
  std::string workspace;
  // If this is not empty, the guest will run no code, and the text says why.
  std::string refusal;
  // The limits that do not hold as the plugin claims, each as NAME=HOW. HOW says how the guest
  // enforces the limit instead, and is empty if nothing does.
  Strings limits;
  // The host adds this warning to every result from the sandbox.
  std::string warning;
  // The key for a ResumeRequest. It is empty unless the stream is resumable.
  std::string resume_key;
  static void fields(auto& self, auto& io) {
    io(self.version, self.workspace, self.refusal, self.limits, self.warning, self.resume_key);
  }
};

// The host's settings for the whole sandbox.
struct Setup {
  // The guest kills everything and exits after this long without a byte from the host.
  uint64_t lease_ms = 0;
  // NAME=VALUE entries to add to every process's environment.
  Strings environment;
  // The names of the folders whose files a run does not return.
  Strings tool_folders{};
  static void fields(auto& self, auto& io) {
    io(self.lease_ms, self.environment, self.tool_folders);
  }
};

// Names a driver in guest/drivers. A language without one has no state between runs.
enum class Driver : uint8_t { none, python, bash, node, r };

// Says how to run code in one language.
struct Language {
  std::string name;
  // The command that runs a script, in which "{file}" stands for the script's name. A driver uses
  // only the first word, which is the interpreter.
  Strings command;
  // The name of a script's file, such as main.py.
  std::string file;
  Driver driver = Driver::none;
  // The modules to import in advance.
  Strings preload;
  // The driver's source. It is empty for Python, whose driver the guest has, because a template
  // starts with no host.
  SharedText driver_source{};
  // The command that compiles a script, if the language needs one. Here and in `command`,
  // "{build}" stands for a temporary folder that holds the products.
  Strings build{};
  // The Debian package that has the language's programs, to name if one is missing.
  std::string package{};
  // Whether the compiler takes a file whose name has been changed, because `file` was in use.
  bool takes_any_name = false;
  static void fields(auto& self, auto& io) {
    io(self.name, self.command, self.file, self.driver, self.preload, self.driver_source,
       self.build, self.package, self.takes_any_name);
  }
};

// The parts of a policy that the guest enforces.
struct Confinement {
  bool restricts_files = false;
  // Whether to refuse, and not only warn, if the file rules cannot be applied in full.
  bool needs_landlock = false;
  // In these paths, "/sandbox" stands for the workspace.
  Strings read_only;
  Strings read_write;
  // The user and group that code must run as. Zero accepts any.
  uint32_t user = 0;
  uint32_t group = 0;
  // The programs that the policy names. The guest resolves those that are symlinks.
  Strings binaries;
  // The certificate of the proxy's authority, as PEM. It is empty if there is no proxy.
  std::string ca_certificate;
  // Whether the proxy passes some TLS through untouched, so that clients need the system's roots
  // too.
  bool needs_system_roots = false;
  // The source of a script that makes node use the proxy.
  std::string node_script;
  static void fields(auto& self, auto& io) {
    io(self.restricts_files, self.needs_landlock, self.read_only, self.read_write, self.user,
       self.group, self.binaries, self.ca_certificate, self.needs_system_roots, self.node_script);
  }
};

// Says how much CPU a run or a command may use.
struct CpuTerms {
  // The guest stops the job once its processes have used this much CPU time. Zero means no limit.
  uint64_t time_limit_ms = 0;
  // The sandbox's share of CPUs. Threads that wait because they exceed it are not being starved.
  uint32_t millicpus = 0;
  bool wants_reports = false;
  // A guest that cannot hear the host stops the job itself, after this long by the clock. Zero
  // leaves the timeout to the host.
  uint64_t timeout_ms = 0;
  static void fields(auto& self, auto& io) {
    io(self.time_limit_ms, self.millicpus, self.wants_reports, self.timeout_ms);
  }
};

// At most this much of a CpuReport's `preparing_ms` is added to its job's timeout.
inline constexpr std::chrono::milliseconds kLongestPreparation{30'000};

// Tells the host how a job is faring for CPU.
struct CpuReport {
  // Whether the job has lately been using a CPU, or waiting for one.
  bool is_busy = false;
  // The time that the job has lost so far because other work had the CPUs. A guest on gVisor or in
  // a VM does not see the work outside.
  uint64_t waited_ms = 0;
  // The time that a session's interpreter has taken to become ready for this cell.
  uint64_t preparing_ms = 0;
  // How many CPUs the job could have kept busy, in thousandths.
  uint32_t millicpus = 0;
  // The time so far for which the job has had at least one CPU.
  uint64_t running_ms = 0;
  static void fields(auto& self, auto& io) {
    io(self.is_busy, self.waited_ms, self.preparing_ms, self.millicpus, self.running_ms);
  }
};

// Asks the guest to run a script, or a cell if `in_session` is set and the language has a driver.
struct Run {
  Language language;
  std::string code;
  Strings environment;
  bool in_session = false;
  // Whether the host will send `input`, and then `input_end`.
  bool has_input = false;
  // The limit on each of standard output and standard error. Zero means no limit.
  uint64_t output_limit = 0;
  // Whether to run a script even in a session.
  bool as_script = false;
  // Whether to send no `file` or `deleted` frames.
  bool omits_files = false;
  CpuTerms cpu{};
  // Whether the code may use the `tools` job that the host has just started.
  bool has_tools = false;
  static void fields(auto& self, auto& io) {
    io(self.language, self.code, self.environment, self.in_session, self.has_input,
       self.output_limit, self.as_script, self.omits_files, self.cpu, self.has_tools);
  }
};

// A terminal's size in characters.
struct TerminalSize {
  uint16_t columns = 0;
  uint16_t rows = 0;
  static void fields(auto& self, auto& io) { io(self.columns, self.rows); }
};

// Asks the guest to run a program.
struct Command {
  Strings arguments;
  Strings environment;
  // The working folder, inside the workspace. Empty means the workspace itself.
  std::string folder;
  // With zero columns, the command gets pipes and no terminal.
  TerminalSize terminal;
  // With a limit of zero, all of the output is sent, as fast as the host gives credit.
  uint64_t output_limit = 0;
  CpuTerms cpu{};
  // Whether the job ends by sending an `entry` or a `deleted` for each file that has changed.
  bool lists_changes = false;
  static void fields(auto& self, auto& io) {
    io(self.arguments, self.environment, self.folder, self.terminal, self.output_limit, self.cpu,
       self.lists_changes);
  }
};

// Names the file or the folder that a job works on.
struct FileRequest {
  std::string path;
  // For `write_file` and `make_dir`. Zero keeps the mode of an existing file.
  uint32_t mode = 0;
  // For `list_files` and `remove`.
  bool recursive = false;
  // For `move`.
  std::string destination{};
  // Whether `write_file` fails on a file that is read-only to its owner.
  bool needs_write_access = false;
  static void fields(auto& self, auto& io) {
    io(self.path, self.mode, self.recursive, self.destination, self.needs_write_access);
  }
};

// Says what became of all that the guest has sent for saves since the last one that was stored.
enum class SaveReceipt : uint8_t {
  stored,
  held,       // The host has it, and this job goes on with the same save.
  discarded,  // It must be sent again.
  none,       // The host has no earlier save either, so everything must be sent.
};

// Asks for what has changed since the last save. The job's warnings name all that the whole save
// lacks. If it finishes with an error, the message says why an interpreter's state is not in it.
struct Save {
  SaveReceipt receipt = SaveReceipt::none;
  // A pre-copy sends only files, and only if there are too many to read while cells wait.
  bool is_precopy = false;
  // Whether Python must save without a fork. That takes less memory, but puts the interpreter at
  // risk, so it is only for a sandbox that is about to go.
  bool is_in_place = false;
  static void fields(auto& self, auto& io) { io(self.receipt, self.is_precopy, self.is_in_place); }
};

// Asks a sandbox that has run nothing to take on a save. The output has an `area` record and then a
// `removal` for each file that restoring the interpreters has changed.
struct Restore {
  std::vector<Language> languages;
  // Whether random generators must go their own way, as in a fork.
  bool reseeds = false;
  // Whether the workspace is a copy of a caller's folder.
  bool has_folder = false;
  // Whether the files come from a sandbox with no more room. They may have passed a limit that is
  // only measured there, and must still come back.
  bool has_fitted = false;
  // Whether the session went on after this save.
  bool is_stale = false;
  // Whether this job follows another, and has only the files that its output named.
  bool is_repair = false;
  static void fields(auto& self, auto& io) {
    io(self.languages, self.reseeds, self.has_folder, self.has_fitted, self.is_stale,
       self.is_repair);
  }
};

// Says that the output limit dropped bytes at this point in a stream.
struct Dropped {
  Type stream = Type::out;
  uint64_t bytes = 0;
  static void fields(auto& self, auto& io) { io(self.stream, self.bytes); }
};

enum class FileType : uint8_t { file, directory, symlink, other };

// Describes a file in the sandbox. Only `list_files` and `stat` fill in every field.
struct FileEntry {
  std::string path;
  FileType kind = FileType::file;
  uint64_t size = 0;
  uint32_t mode = 0;
  int64_t modified = 0;  // This is in seconds since the epoch.
  static void fields(auto& self, auto& io) {
    io(self.path, self.kind, self.size, self.mode, self.modified);
  }
};

// Says why a job ended.
enum class EndReason : uint8_t {
  finished,  // The code ran to its end, or the job was done.
  stopped,   // The host's `stop` cut it short.
  out_of_memory,
  failed,  // The error says why. For a run or a command, no code was started.
};

// A job's result, in its last frame.
struct Outcome {
  EndReason ending = EndReason::finished;
  int32_t exit_code = 0;
  int32_t signal = 0;
  // These say that a session's interpreter had died before this cell, or died during it.
  bool began_without_state = false;
  bool ended_without_state = false;
  std::string error_name;
  std::string error_message;
  std::string traceback;
  // How many of the kernel's out-of-memory kills the guest has seen and reported so far.
  uint32_t kernel_kills = 0;
  // Whether the error is an exception that the sandboxed code raised, which can have any name.
  bool raised_by_code = false;
  // What the processes of a run or a command used.
  uint64_t cpu_microseconds = 0;
  uint64_t peak_memory_bytes = 0;
  // How long the job took by the guest's clock.
  uint32_t elapsed_ms = 0;

  // Returns whether the code ended with the exception that Python raises when allocation fails.
  bool raised_memory_error() const { return raised_by_code && error_name == "MemoryError"; }
  // Returns which of sandhost's own errors this is, or ErrorCode::other.
  ErrorCode error_code() const {
    return raised_by_code ? ErrorCode::other : error_code_named(error_name);
  }
  static void fields(auto& self, auto& io) {
    io(self.ending, self.exit_code, self.signal, self.began_without_state, self.ended_without_state,
       self.error_name, self.error_message, self.traceback, self.kernel_kills, self.raised_by_code,
       self.cpu_microseconds, self.peak_memory_bytes, self.elapsed_ms);
  }
};

}  // namespace sandhost::protocol
