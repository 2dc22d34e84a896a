// Each kind of action has a `handle` overload in this file. A new action needs only an overload
// here, and the build fails without one. A handler fills in `context.result`, and throws Error to
// fail.
//
// `validate` has already checked the fields that it knows by name: `session`, `path`,
// `destination`, `mode`, `port` and `opening`. A handler checks any others itself.
#include "dispatch/handlers.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "backend/fresh_run.hpp"
#include "dispatch/cell.hpp"
#include "session/closing.hpp"
#include "session/listing.hpp"
#include "session/opening.hpp"
#include "session/snapshots.hpp"

namespace sandhost::detail {
namespace {

constexpr size_t kMaxForwardedPorts = 64;
constexpr uint64_t kLargestSync = uint64_t{1} << 60;
// Besides content, a sync carries the paths of its changes, and of those that were not applied.
constexpr uint64_t kSyncOverhead = uint64_t{128} << 20;

// Runs `job`, which moves data to or from a session's sandbox. A streamed transfer goes at the
// caller's pace, so it has no timeout and only the session's life bounds it.
Task<> transfer(ActionContext& context, const std::string& session_name, GuestJob job,
                std::optional<WorkKind> kind) {
  const SessionPtr session = co_await context.wait_for_session(session_name);
  if (!job.streaming.input && !job.streaming.output) {
    job.timeout = session->sandbox->backend.start_timeout;
  }
  co_await context.run_job(*session, job, kind);
}

// Runs a job whose output is a file, an archive or a listing.
Task<> download(ActionContext& context, const std::string& session_name, Type type,
                std::string payload, Streaming streaming) {
  return transfer(context, session_name,
                  {.type = type, .payload = std::move(payload), .streaming = streaming},
                  streaming.output ? WorkKind::streamed_download : WorkKind::download);
}

// Runs a job that takes `input`, followed by whatever the caller streams.
Task<> upload(ActionContext& context, const std::string& session_name, Type type,
              std::string payload, std::string_view input) {
  return transfer(context, session_name,
                  {.type = type,
                   .payload = std::move(payload),
                   .input = input,
                   .takes_input = true,
                   .streaming = context.operation.streaming},
                  std::nullopt);
}

// Runs a job that has no input or output.
Task<> change_files(ActionContext& context, const std::string& session_name, Type type,
                    const protocol::FileRequest& request) {
  return transfer(context, session_name, {.type = type, .payload = protocol::encode(request)},
                  std::nullopt);
}

GuestJob command_job(const Command& command, const ResolvedLimits& limits, Streaming streaming) {
  const TerminalSize size = command.terminal.value_or(TerminalSize{0, 0});
  const uint64_t output_limit = streaming.output ? 0 : limits.output;
  const bool is_open_ended = (command.background || command.terminal) && !command.timeout;
  protocol::CpuTerms cpu = limits.cpu_terms();
  cpu.wants_reports = !is_open_ended;
  return {.type = Type::command,
          .payload = protocol::encode(protocol::Command{command.arguments,
                                                        to_environment(command.env),
                                                        command.folder,
                                                        {size.columns, size.rows},
                                                        output_limit,
                                                        cpu,
                                                        command.lists_changes}),
          .input = command.input,
          .takes_input = true,
          .streaming = streaming,
          .output_limit = output_limit,
          .timeout = is_open_ended ? std::nullopt
                                   : std::optional(command.timeout.value_or(limits.timeout)),
          .keeps_session = command.keeps_session,
          .cpu = cpu};
}

WorkKind admission_kind(const Command& command) {
  if (command.terminal) return WorkKind::background;
  if (!command.background) return WorkKind::foreground;
  return command.keeps_session ? WorkKind::awaited_background : WorkKind::background;
}

Task<> handle(ActionContext& context, Request& request) {
  if (!request.session.empty()) co_return co_await run_cell(context, request);
  co_await context.wait_until_recorded();
  const FairSemaphore::Permit permit =
      co_await context.admission.admit(WorkKind::foreground, context.operation);
  const BackendSetPtr backends = context.backends;
  co_await run_fresh(*backends, request, context.operation, context.result);
}

Task<> handle(ActionContext& context, const OpenSession& open) {
  const SessionTurn turn =
      co_await open_session(context.sessions, open, context, IfSessionExists::refuse);
  SessionState& session = *turn.session;
  context.describe_session(session);
  context.result.opening = session.record.opening;
  context.result.workspace = session.record.workspace;
  context.result.warnings = session.record.notes;
}

Task<> handle(ActionContext& context, const CloseSession& close) {
  const SessionPtr session = context.find_session(close.session);
  co_await close_session(session, close.opening, context.operation);
  context.result.durable = session->is_durable;
}

Task<> handle(ActionContext& context, const SleepSession& sleep) {
  const SessionPtr session = context.find_session(sleep.session);
  co_await sleep_session(session, context.operation);
  context.result.durable = session->is_durable;
}

// `validate` has checked that the caller may name this client.
std::string client_named(const ActionContext& context, const std::string& name) {
  return name.empty() ? context.operation.client_name() : name;
}

Task<> handle(ActionContext& context, const DeleteSession& remove) {
  context.result.session = remove.session;
  return delete_session(
      context.sessions.state_of({client_named(context, remove.client), remove.session}),
      context.operation);
}

Task<> handle(ActionContext& context, const ListSessions& list) {
  context.result.sessions =
      co_await list_sessions(context.sessions, context.operation.client, list.snapshots);
}

Task<> handle(ActionContext& context, const TakeSnapshot& take) {
  const SessionPtr session = context.find_session(take.session);
  co_await take_snapshot(*session, take, context);
}

Task<> handle(ActionContext& context, const DeleteSnapshot& remove) {
  return delete_snapshot(context.sessions, client_named(context, remove.client), remove.snapshot);
}

Task<> handle(ActionContext& context, const Rollback& rollback) {
  const SessionPtr session = context.find_session(rollback.session);
  co_await roll_back(*session, rollback.snapshot, context);
  context.describe_session(*session);
  context.result.workspace = session->record.workspace;
}

Task<> handle(ActionContext& context, const ForkSession& fork) {
  const SessionPtr session = context.find_session(fork.session);
  co_await fork_session(*session, fork.count, context);
  context.result.durable = session->is_durable;
}

Task<> handle(ActionContext& context, const Command& command) {
  const SessionPtr session = co_await context.wait_for_session(command.session);
  const GuestJob job = command_job(command, session->sandbox->limits, context.operation.streaming);
  co_await context.run_job(*session, job, admission_kind(command));
}

Task<> handle(ActionContext& context, const ReadFile& read) {
  return download(context, read.session, Type::read_file,
                  protocol::encode(protocol::FileRequest{read.path}), context.operation.streaming);
}

Task<> handle(ActionContext& context, const WriteFile& write) {
  const protocol::FileRequest request{
      .path = write.path, .mode = write.mode, .needs_write_access = write.mode == 0};
  return upload(context, write.session, Type::write_file, protocol::encode(request), write.content);
}

Task<> handle(ActionContext& context, const ListFiles& list) {
  return download(context, list.session, Type::list_files,
                  protocol::encode(protocol::FileRequest{list.path, 0, list.recursive}), {});
}

Task<> handle(ActionContext& context, const Stat& stat) {
  const protocol::FileRequest request{stat.path};
  co_await download(context, stat.session, Type::stat, protocol::encode(request), {});
  if (!context.result.ok()) co_return;
  if (context.result.entries.empty()) throw Error(ErrorCode::io_error, "the guest gave no answer");
  context.result.entries[0].path = stat.path;
}

Task<> handle(ActionContext& context, const MakeDir& make) {
  return change_files(context, make.session, Type::make_dir, {make.path, make.mode});
}

Task<> handle(ActionContext& context, const Move& move) {
  return change_files(context, move.session, Type::move,
                      {.path = move.path, .destination = move.destination});
}

Task<> handle(ActionContext& context, const Remove& remove) {
  return change_files(context, remove.session, Type::remove,
                      {.path = remove.path, .recursive = remove.recursive});
}

Task<> handle(ActionContext& context, const Watch& watch) {
  if (!context.operation.streaming.output)
    throw Error(ErrorCode::bad_request, "the output of `watch` must be streamed");
  return transfer(context, watch.session,
                  {.type = Type::watch,
                   .payload = protocol::encode(protocol::FileRequest{watch.path}),
                   .streaming = {.output = true}},
                  std::nullopt);
}

// Sparse files and hard links can be far larger than the space that they take, so the disk limit
// also bounds what one exchange may write on the caller's disk.
Task<> handle(ActionContext& context, const SyncFolder& sync) {
  const Streaming streaming = context.operation.streaming;
  if (!streaming.input || !streaming.output)
    throw Error(ErrorCode::bad_request,
                "the input and the output of `sync_folder` must be streamed");
  const SessionPtr session = co_await context.wait_for_session(sync.session);
  if (!sync.opening.empty() && sync.opening != session->record.opening)
    throw Error(ErrorCode::session_closed, "the session has ended, and another has its name");
  session->record.has_folder = true;
  const uint64_t disk = session->sandbox->limits.disk;
  const uint64_t max_changes = std::min(disk, kLargestSync) + kSyncOverhead;
  const GuestJob job{.type = Type::sync,
                     .payload = protocol::encode(max_changes),
                     .takes_input = true,
                     .streaming = streaming,
                     .timeout = session->sandbox->backend.start_timeout,
                     .max_output = max_changes + kSyncOverhead};
  co_await context.run_job(*session, job);
}

Task<> handle(ActionContext& context, const SaveWorkspace& save) {
  return download(context, save.session, Type::save_workspace, {}, context.operation.streaming);
}

Task<> handle(ActionContext& context, const RestoreWorkspace& restore) {
  return upload(context, restore.session, Type::restore_workspace, {}, restore.archive);
}

Task<> handle(ActionContext& context, const Connect& connect) {
  return upload(context, connect.session, Type::connect, protocol::encode(uint32_t{connect.port}),
                {});
}

Task<> handle(ActionContext& context, const ForwardPort& forward) {
  const SessionPtr session = co_await context.wait_for_session(forward.session);
  auto& forwarders = session->forwarders;
  if (forwarders.size() >= kMaxForwardedPorts && !forwarders.contains(forward.port)) {
    throw Error(ErrorCode::bad_request,
                fmt::format("a session can forward at most {} ports", kMaxForwardedPorts));
  }
  context.result.port =
      forwarders.try_emplace(forward.port, context.runtime, session->sandbox, forward.port)
          .first->second.port();
}

}  // namespace

Task<> handle_action(ActionContext& context, Action& action) {
  return std::visit([&](auto& each) { return handle(context, each); }, action);
}

}  // namespace sandhost::detail
