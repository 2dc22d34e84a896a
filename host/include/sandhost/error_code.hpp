// How an action can end, and the table of sandhost's own errors.
//
// kErrorTable is the only list of errors: the host's retries, the server's gRPC codes and the
// Python package's exceptions all come from it. This header needs no library, so the statically
// linked guest includes it too.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace sandhost {

// How an action ended.
enum class Status : uint8_t {
  ok,
  error,          // The code, the command or the file operation failed.
  timeout,        // The action was stopped at its timeout.
  out_of_memory,  // The sandbox reached its memory limit.
  cancelled,      // The caller stopped the action.
  rejected,       // The request was bad, its session unknown, or the queue full.
  unavailable,    // No sandbox could be had, so the code never started.
  lost,           // The sandbox went away, and the code may have started.
};

// Identifies one of sandhost's own errors. docs/requests.md says when each occurs. A later release
// may add codes. Only the names in kErrorTable are sent between programs, never these numbers.
enum class ErrorCode : uint8_t {
  // The failure is not sandhost's own. An exception raised by sandboxed code has this code
  // whatever its name is.
  other,

  bad_request,
  outside_workspace,
  refused,
  queue_full,
  too_many_sessions,
  session_exists,
  unknown_session,
  session_closed,
  session_expired,
  session_lost,
  host_closed,
  unavailable,
  misconfigured,
  paused,
  preload_failed,
  sandbox_lost,
  host_error,
  timeout,
  cancelled,
  out_of_memory,
  signal,
  input_too_late,
  not_found,
  is_a_directory,
  not_a_directory,
  permission_denied,
  disk_full,
  too_large,
  bad_archive,
  connection_refused,
  io_error,
  bad_config,
  bad_plugin,
  exit_code,
  unauthenticated,
  forbidden,
  too_many_calls,
  id_in_use,
  result_forgotten,
  wrong_replica,
  unknown_service,
  draining,
  unreachable,
  already_exists,
  directory_not_empty,
  session_busy,
  unknown_snapshot,
  save_failed,
  bad_store,
  compile_error,
};

// Says where an action that failed with an error is worth sending again, unchanged.
enum class RetryOn : uint8_t {
  nothing,
  same_backend,  // The host tries the backend again after a pause, before it falls back.
  other_server,  // A client of several replicas tries the next one.
};

// The gRPC status codes that errors map to. The values are gRPC's own.
enum class GrpcCode : uint8_t {
  cancelled = 1,
  invalid_argument = 3,
  deadline_exceeded = 4,
  not_found = 5,
  already_exists = 6,
  permission_denied = 7,
  resource_exhausted = 8,
  failed_precondition = 9,
  unavailable = 14,
  unauthenticated = 16,
};

// A row of kErrorTable, which says how every part of sandhost treats an error.
struct ErrorInfo {
  ErrorCode code;
  // The name that users see, in `error.name` and in the `sandhost-error` trailer.
  std::string_view name;
  // The usual status. For example, SessionClosed is `cancelled` for work that had already begun.
  Status status;
  RetryOn retry;
  // The code with which the server refuses a call. A refusal whose status is `unavailable` is
  // always UNAVAILABLE.
  GrpcCode grpc;
  // The class in sandhost.errors that Python raises, or the errno of the OSError that it raises.
  std::string_view python;
};

// Describes every ErrorCode, in the order of the enum.
inline constexpr auto kErrorTable = [] {
  using E = ErrorCode;
  using S = Status;
  using G = GrpcCode;
  using enum RetryOn;
  // clang-format off
  return std::to_array<ErrorInfo>({
    {E::other,              "",                  S::error,         nothing,      G::invalid_argument,    "UnavailableError"},
    {E::bad_request,        "BadRequest",        S::rejected,      nothing,      G::invalid_argument,    "RequestError"},
    {E::outside_workspace,  "OutsideWorkspace",  S::rejected,      nothing,      G::invalid_argument,    "PathError"},
    {E::refused,            "Refused",           S::rejected,      nothing,      G::failed_precondition, "RequestError"},
    {E::queue_full,         "QueueFull",         S::rejected,      other_server, G::resource_exhausted,  "CapacityError"},
    {E::too_many_sessions,  "TooManySessions",   S::rejected,      other_server, G::resource_exhausted,  "CapacityError"},
    {E::session_exists,     "SessionExists",     S::rejected,      nothing,      G::already_exists,      "RequestError"},
    {E::unknown_session,    "UnknownSession",    S::rejected,      nothing,      G::not_found,           "SessionError"},
    {E::session_closed,     "SessionClosed",     S::rejected,      nothing,      G::failed_precondition, "SessionError"},
    {E::session_expired,    "SessionExpired",    S::rejected,      nothing,      G::failed_precondition, "SessionError"},
    {E::session_lost,       "SessionLost",       S::rejected,      nothing,      G::failed_precondition, "SessionError"},
    {E::host_closed,        "HostClosed",        S::rejected,      nothing,      G::invalid_argument,    "RequestError"},
    {E::unavailable,        "Unavailable",       S::unavailable,   same_backend, G::unavailable,         "UnavailableError"},
    {E::misconfigured,      "Misconfigured",     S::unavailable,   nothing,      G::unavailable,         "ConfigError"},
    {E::paused,             "Paused",            S::unavailable,   nothing,      G::unavailable,         "UnavailableError"},
    {E::preload_failed,     "PreloadFailed",     S::unavailable,   nothing,      G::unavailable,         "ConfigError"},
    {E::sandbox_lost,       "SandboxLost",       S::lost,          nothing,      G::unavailable,         "SessionError"},
    {E::host_error,         "HostError",         S::lost,          nothing,      G::unavailable,         "UnavailableError"},
    {E::timeout,            "Timeout",           S::timeout,       nothing,      G::deadline_exceeded,   "UnavailableError"},
    {E::cancelled,          "Cancelled",         S::cancelled,     nothing,      G::cancelled,           "SandhostError"},
    {E::out_of_memory,      "OutOfMemory",       S::out_of_memory, nothing,      G::invalid_argument,    "UnavailableError"},
    {E::signal,             "Signal",            S::error,         nothing,      G::invalid_argument,    "UnavailableError"},
    {E::input_too_late,     "InputTooLate",      S::error,         nothing,      G::invalid_argument,    "UnavailableError"},
    {E::not_found,          "NotFound",          S::error,         nothing,      G::invalid_argument,    "ENOENT"},
    {E::is_a_directory,     "IsADirectory",      S::error,         nothing,      G::invalid_argument,    "EISDIR"},
    {E::not_a_directory,    "NotADirectory",     S::error,         nothing,      G::invalid_argument,    "ENOTDIR"},
    {E::permission_denied,  "PermissionDenied",  S::error,         nothing,      G::invalid_argument,    "EACCES"},
    {E::disk_full,          "DiskFull",          S::error,         nothing,      G::invalid_argument,    "ENOSPC"},
    {E::too_large,          "TooLarge",          S::error,         nothing,      G::invalid_argument,    "RequestError"},
    {E::bad_archive,        "BadArchive",        S::error,         nothing,      G::invalid_argument,    "RequestError"},
    {E::connection_refused, "ConnectionRefused", S::error,         nothing,      G::invalid_argument,    "ECONNREFUSED"},
    {E::io_error,           "IoError",           S::error,         nothing,      G::invalid_argument,    "EIO"},
    {E::bad_config,         "BadConfig",         S::rejected,      nothing,      G::invalid_argument,    "ConfigError"},
    {E::bad_plugin,         "BadPlugin",         S::unavailable,   nothing,      G::unavailable,         "UnavailableError"},
    {E::exit_code,          "ExitCode",          S::error,         nothing,      G::invalid_argument,    "UnavailableError"},
    {E::unauthenticated,    "Unauthenticated",   S::rejected,      nothing,      G::unauthenticated,     "AccessError"},
    {E::forbidden,          "Forbidden",         S::rejected,      nothing,      G::permission_denied,   "AccessError"},
    {E::too_many_calls,     "TooManyCalls",      S::rejected,      nothing,      G::resource_exhausted,  "CapacityError"},
    {E::id_in_use,          "IdInUse",           S::rejected,      nothing,      G::already_exists,      "RequestError"},
    {E::result_forgotten,   "ResultForgotten",   S::rejected,      nothing,      G::failed_precondition, "RequestError"},
    {E::wrong_replica,      "WrongReplica",      S::rejected,      nothing,      G::failed_precondition, "RequestError"},
    {E::unknown_service,    "UnknownService",    S::rejected,      nothing,      G::not_found,           "RequestError"},
    {E::draining,           "Draining",          S::unavailable,   other_server, G::unavailable,         "UnavailableError"},
    {E::unreachable,        "Unreachable",       S::unavailable,   other_server, G::unavailable,         "UnavailableError"},
    {E::already_exists,     "AlreadyExists",     S::error,         nothing,      G::invalid_argument,    "EEXIST"},
    {E::directory_not_empty,"DirectoryNotEmpty", S::error,         nothing,      G::invalid_argument,    "ENOTEMPTY"},
    {E::session_busy,       "SessionBusy",       S::rejected,      other_server, G::resource_exhausted,  "CapacityError"},
    {E::unknown_snapshot,   "UnknownSnapshot",   S::rejected,      nothing,      G::not_found,           "RequestError"},
    {E::save_failed,        "SaveFailed",        S::error,         nothing,      G::failed_precondition, "StoreError"},
    {E::bad_store,          "BadStore",          S::rejected,      nothing,      G::failed_precondition, "StoreError"},
    {E::compile_error,      "CompileError",      S::error,         nothing,      G::invalid_argument,    "SandhostError"},
  });
  // clang-format on
}();

// Returns the row of kErrorTable for `code`.
constexpr const ErrorInfo& error_info(ErrorCode code) {
  return kErrorTable[static_cast<size_t>(code)];
}

// Returns the code that has this name, or ErrorCode::other. Call it only for a name that sandhost
// itself reported, because sandboxed code can give an exception any name.
constexpr ErrorCode error_code_named(std::string_view name) {
  for (const ErrorInfo& row : kErrorTable) {
    if (row.name == name) return row.code;
  }
  return ErrorCode::other;
}

static_assert(
    [] {
      for (size_t i = 0; i < kErrorTable.size(); ++i) {
        if (static_cast<size_t>(kErrorTable[i].code) != i) return false;
      }
      return true;
    }(),
    "kErrorTable must list the codes in the order of the enum");

}  // namespace sandhost
