#include "client/remote_action.hpp"

#include <sandhost/text.hpp>

#include <algorithm>
#include <array>
#include <chrono>
#include <utility>
#include <variant>

#include "core/random_id.hpp"
#include "grpc/messages.hpp"

namespace sandhost::client {
namespace {

// A file of up to this size fits in a message whatever the server's `max_message` is.
constexpr size_t kMaxInlineFileBytes = size_t{512} << 10;

// A step that comes before the code throws this, to end the action with its result.
struct FailedStep {
  Result result;
};

Result require_step(Result result) {
  if (result.ok()) return result;
  throw FailedStep{{.status = result.status == Status::error ? Status::rejected : result.status,
                    .error = std::move(result.error)}};
}

// The prefix tells a reader of the server's sessions what a killed process has left.
OpenSession private_session_for(const Request& request) {
  return {.session = "cli-" + server::random_id(),
          .language = request.language,
          .backend = request.backend,
          .image = request.image,
          .limits = request.limits,
          .labels = request.labels,
          .trace_id = request.trace_id};
}

bool is_cleanup(const Action& action) {
  return std::holds_alternative<CloseSession>(action) ||
         std::holds_alternative<DeleteSession>(action);
}

bool shows_no_session(const Result& result) {
  constexpr std::array kCodes{ErrorCode::unknown_session, ErrorCode::session_closed,
                              ErrorCode::session_expired, ErrorCode::session_lost,
                              ErrorCode::wrong_replica};
  return std::ranges::count(kCodes, error_code_of(result)) > 0;
}

std::string session_named_in(const v1::Start& start) {
  const auto* field = v1::Start::descriptor()->FindFieldByNumber(start.action_case());
  const auto& action = v1::Start::GetReflection()->GetMessage(start, field);
  const auto* session = action.GetDescriptor()->FindFieldByName("session");
  return session ? action.GetReflection()->GetString(action, session) : "";
}

}  // namespace

RemoteAction::RemoteAction(ServerLink& link, ClientJob& job, Action action)
    : link_(link),
      job_(job),
      action_(std::move(action)),
      turn_(link.sessions, std::string(session_of(action_)), job) {
  // A server answers a run's id that it has seen with the earlier result, and a host does not. The
  // id therefore goes in Start, where it only names the call.
  if (auto* request = std::get_if<Request>(&action_)) id_ = std::exchange(request->id, {});
  is_id_shared_ = !id_.empty();
  if (id_.empty()) id_ = server::random_id();
}

Result RemoteAction::perform() {
  const auto began = std::chrono::steady_clock::now();
  Result result;
  try {
    result = perform_in_turn();
  } catch (const FailedStep& failed) {
    result = failed.result;
  } catch (const Error& error) {
    result = failed_result(error);
  }
  turn_.give_up();
  result.id = id_;
  result.duration = std::chrono::steady_clock::now() - began;
  return result;
}

Result RemoteAction::perform_in_turn() {
  const bool cleans_up = is_cleanup(action_);
  if (!turn_.wait([&] { return job_.must_stop(cleans_up); })) return cancelled_result();
  if (auto* request = std::get_if<Request>(&action_)) {
    return request->opens_session ? run_in_named_session(std::move(*request))
                                  : run(std::move(*request));
  }
  OutgoingAction outgoing = prepare_callers(std::move(action_));
  outgoing.on_accepted = [this] { turn_.give_up(); };
  return send(outgoing);
}

// A host's sessions are its own, but all the processes of a server's client share one set of names.
// The caller's name is therefore only an alias, unless a durable session has it.
Result RemoteAction::run_in_named_session(Request request) {
  const std::string alias = request.session;
  const bool is_replaced =
      std::exchange(request.replaces_ended_session, false) && forget_if_ended(alias);
  const std::string session = request.session = find_or_open_session(request);
  const bool closes = request.closes_session;
  Result result = run(std::move(request));
  if (closes && result.attempts > 0 && session != alias) link_.sessions.retire_alias(alias);
  result.session = alias;
  if (is_replaced) {
    result.state_lost = true;
    result.warnings.emplace_back("the session had ended, so this cell ran in a new one");
  }
  if (result.error && result.error->code != ErrorCode::other) {
    const std::string name = session.substr(0, session.find('@'));
    std::string& message = result.error->message;
    if (const size_t at = message.find(name); at != std::string::npos && session != alias) {
      message.replace(at, name.size(), alias);
    }
  }
  return result;
}

bool RemoteAction::forget_if_ended(const std::string& alias) {
  const auto known = link_.sessions.session_for(alias);
  if (!known || !shows_no_session(send(prepare(Stat{.path = ".", .session = *known}))))
    return false;
  link_.sessions.note_closed(*known);
  link_.sessions.remove_alias(alias);
  return true;
}

std::string RemoteAction::find_or_open_session(const Request& request) {
  if (const auto known = link_.sessions.session_for(request.session)) return *known;
  Result found = send(prepare(Stat{.path = ".", .session = request.session}));
  if (found.durable) {
    link_.sessions.note_opened(found, "");
    return request.session;
  }
  if (!shows_no_session(found)) require_step(std::move(found));
  const Result opened = require_step(send(prepare(private_session_for(request))));
  link_.sessions.add_alias(request.session, opened.session);
  return opened.session;
}

Result RemoteAction::run(Request request) {
  OpenSession sandbox = private_session_for(request);
  sandbox.env = request.env;
  // A run that was to open its session keeps its turn to the end, so that the next run's files
  // cannot arrive before it has ended.
  const bool keeps_turn = std::exchange(request.opens_session, false);
  OutgoingAction outgoing = prepare_callers(std::move(request));
  if (!keeps_turn) outgoing.on_accepted = [this] { turn_.give_up(); };
  v1::Start& start = *outgoing.first.mutable_start();
  if (!fits(outgoing) && !start.run().stdin().empty()) {
    outgoing.upload = std::exchange(*start.mutable_run()->mutable_stdin(), {});
    start.set_stream_input(true);
  }
  return fits(outgoing) || start.run().files().empty() ? send(outgoing)
                                                       : run_with_uploads(outgoing, sandbox);
}

// Files that do not fit in a message can only be streamed into a session. A run that has none gets
// one of its own, in which it is a script.
Result RemoteAction::run_with_uploads(OutgoingAction& run, const OpenSession& sandbox) {
  v1::RunRequest& request = *run.first.mutable_start()->mutable_run();
  const bool is_fresh = request.session().empty();
  if (is_fresh) {
    request.set_session(require_step(send(prepare(sandbox))).session);
    request.set_as_script(true);
  }
  Result result;
  try {
    for (v1::File& file : *request.mutable_files()) {
      Result written = send(prepare(WriteFile{.path = file.path(),
                                              .content = std::move(*file.mutable_content()),
                                              .session = request.session(),
                                              .mode = file.mode()}));
      if (written.error) {
        written.error->message.insert(0, "cannot write the input file '" + file.path() + "': ");
      }
      require_step(std::move(written));
    }
    request.clear_files();
    result = send(run);
  } catch (const FailedStep& failed) {
    result = failed.result;
  }
  if (is_fresh) {
    send(prepare(CloseSession{.session = request.session()}));
    result.session.clear();
  }
  return result;
}

OutgoingAction RemoteAction::prepare(Action action) {
  OutgoingAction outgoing{.is_id_shared = is_id_shared_, .cleans_up = is_cleanup(action)};
  auto* write = std::get_if<WriteFile>(&action);
  if (write && write->content.size() > kMaxInlineFileBytes) {
    outgoing.upload = std::exchange(write->content, {});
  }
  v1::Start& start = *outgoing.first.mutable_start() = server::to_start(std::move(action));
  start.set_id(to_utf8(id_));
  if (start.has_open_session() && start.open_session().backend().empty()) {
    start.mutable_open_session()->set_backend(link_.backend);
  } else if (start.has_run() && start.run().backend().empty() && start.run().session().empty()) {
    start.mutable_run()->set_backend(link_.backend);
  }
  start.set_stream_input(!outgoing.upload.empty());
  return outgoing;
}

// Prepares the one call that has the caller's streams.
OutgoingAction RemoteAction::prepare_callers(Action action) {
  OutgoingAction outgoing = prepare(std::move(action));
  v1::Start& start = *outgoing.first.mutable_start();
  outgoing.takes_callers_input = job_.streaming.input;
  if (job_.streaming.input) start.set_stream_input(true);
  start.set_stream_output(job_.streaming.output);
  start.set_output_only(job_.streaming.output_only);
  return outgoing;
}

bool RemoteAction::fits(const OutgoingAction& outgoing) const {
  return outgoing.first.ByteSizeLong() <= link_.max_message;
}

Result RemoteAction::send(const OutgoingAction& outgoing) {
  if (!fits(outgoing)) {
    return failed_result({ErrorCode::too_large,
                          "the request is " + std::to_string(outgoing.first.ByteSizeLong()) +
                              " bytes, and the server takes " + std::to_string(link_.max_message) +
                              "; send data as files, or raise its server.max_message",
                          Status::rejected});
  }
  const std::string session = session_named_in(outgoing.first.start());
  const std::string home = link_.sessions.home_of(session);
  CallOutcome outcome = link_.replicas.send(
      home, [&](const ReplicaChannel& channel) { return operate(channel, outgoing, job_); });
  Result& result = outcome.result;
  // A replica that has gone may never be replaced at its address.
  if (error_code_of(result) == ErrorCode::unreachable && !home.empty() &&
      !replica_named_in(session).empty()) {
    result = failed_result({ErrorCode::session_lost,
                            "the session was lost with its replica: " + result.error->message,
                            Status::lost});
  }
  // Only a session that this client has open, and that is not durable, has a home.
  if (error_code_of(result) == ErrorCode::unknown_session && !home.empty()) {
    result = failed_result(
        {ErrorCode::session_lost, "the session was lost: the server at " + home +
                                      " no longer has it, as happens after a restart"});
  }
  keep_track(outgoing.first.start(), outcome);
  return std::move(result);
}

void RemoteAction::keep_track(const v1::Start& start, const CallOutcome& outcome) {
  const Result& result = outcome.result;
  if (start.has_open_session() && result.ok()) link_.sessions.note_opened(result, outcome.address);
  const bool has_closed = start.has_close_session() || start.has_delete_session()
                              ? result.ok()
                              : start.run().closes_session() && result.attempts > 0;
  if (has_closed) link_.sessions.note_closed(session_named_in(start));
}

}  // namespace sandhost::client
