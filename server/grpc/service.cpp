#include "grpc/service.hpp"

#include <fmt/core.h>

#include "core/log.hpp"

namespace sandhost::server {
namespace {

using Methods = v1::Sandhost::AsyncService;
template <class Request>
using ResultCall = UnaryCall<Request, v1::Result>;

constexpr size_t kLongestId = 1024;
constexpr Duration kTimeToRead = 30min;
// A client that a reload has removed has only the time to hear that its calls were cancelled.
constexpr Duration kRemovedClientsTimeToRead = 5s;

Error stopping() {
  return {"Draining", "this server is stopping; try another, or try again later",
          Status::unavailable};
}

// The host's closing looks like a cancel, but no client asked for it.
void explain_stop(Result& result, bool is_in_session) {
  const bool was_refused =
      result.status == Status::rejected && result.error &&
      (result.error->name == "HostClosed" || result.error->name == "SessionClosed");
  if (result.status != Status::cancelled && !was_refused) return;
  if (result.attempts > 0 && !was_refused) {
    result.status = Status::lost;
    result.state_lost = is_in_session;
    result.error = {"SandboxLost", "the server stopped while it ran"};
  } else if (is_in_session) {
    result.status = Status::rejected;
    result.error = {"SessionLost",
                    "the session was lost, with its state and files: its server "
                    "stopped; open a new one"};
  } else {
    result.status = Status::unavailable;
    result.error = {stopping().name(), stopping().what()};
  }
}

std::string name_of(grpc::StatusCode code) {
  constexpr std::array kNames{"OK",
                              "CANCELLED",
                              "UNKNOWN",
                              "INVALID_ARGUMENT",
                              "DEADLINE_EXCEEDED",
                              "NOT_FOUND",
                              "ALREADY_EXISTS",
                              "PERMISSION_DENIED",
                              "RESOURCE_EXHAUSTED",
                              "FAILED_PRECONDITION",
                              "ABORTED",
                              "OUT_OF_RANGE",
                              "UNIMPLEMENTED",
                              "INTERNAL",
                              "UNAVAILABLE",
                              "DATA_LOSS",
                              "UNAUTHENTICATED"};
  return kNames.at(code);
}

double rounded(std::chrono::duration<double, std::milli> time) {
  return std::round(time.count() * 1000) / 1000;
}

}  // namespace

template <class Shape, class Generated, class Ask, class Handle>
void Service::listen(Generated& methods, const char* method, Ask ask, Handle handle) {
  const auto call = std::make_shared<Shape>(method);
  void* tag = call->arrived.on([this, &methods, call, ask, handle](bool ok) {
    if (!ok) return;
    call->begin();
    guard(call, [&] { handle(call); });
    if (phase_ != Phase::stopped) listen<Shape>(methods, call->method, ask, handle);
  });
  grpc::ServerCompletionQueue* queue = listener_.loop().queue();
  if constexpr (std::is_same_v<Shape, DuplexCall>) {
    (methods.*ask)(&call->context, &call->wire, queue, queue, tag);
  } else {
    (methods.*ask)(&call->context, &call->request, &call->wire, queue, queue, tag);
  }
}

template <class Shape, class Ask, class Handle>
void Service::serve(const char* method, Ask ask, Handle handle) {
  listen<Shape>(listener_.methods(), method, ask,
                [this, handle](const std::shared_ptr<Shape>& call) {
                  admit(*call);
                  handle(call);
                });
}

// `field` is where the method's request goes in a Start.
template <class Shape, class Ask, class Field>
void Service::serve_action(const char* method, Ask ask, Field field) {
  serve<Shape>(method, ask, [this, field](const std::shared_ptr<Shape>& call) {
    v1::Start request;
    (request.*field)()->Swap(&call->request);
    request.set_stream_output(std::is_same_v<Shape, StreamingCall<v1::RunRequest>>);
    start(call, request);
  });
}

Service::Service(const Host& host, Listener& listener, Metrics& metrics, Settings settings)
    : host_(host),
      listener_(listener),
      metrics_(metrics),
      settings_(std::move(settings)),
      replica_(settings_.fixed.advertise),
      health_(host, listener.loop()) {
  using Health = grpc::health::v1::Health::AsyncService;
  listen<Readiness::Check>(listener.health_methods(), "Check", &Health::RequestCheck,
                           [this](const auto& call) { readiness_.check(*call); });
  listen<Readiness::Watch>(listener.health_methods(), "Watch", &Health::RequestWatch,
                           [this](const auto& call) { readiness_.watch(call); });
  using v1::Start;
  serve_action<ResultCall<v1::RunRequest>>("Run", &Methods::RequestRun, &Start::mutable_run);
  serve_action<StreamingCall<v1::RunRequest>>("RunStream", &Methods::RequestRunStream,
                                              &Start::mutable_run);
  serve_action<ResultCall<v1::OpenSessionRequest>>("OpenSession", &Methods::RequestOpenSession,
                                                   &Start::mutable_open_session);
  serve_action<ResultCall<v1::CloseSessionRequest>>("CloseSession", &Methods::RequestCloseSession,
                                                    &Start::mutable_close_session);
  serve_action<ResultCall<v1::CommandRequest>>("Command", &Methods::RequestCommand,
                                               &Start::mutable_command);
  serve_action<ResultCall<v1::ListFilesRequest>>("ListFiles", &Methods::RequestListFiles,
                                                 &Start::mutable_list_files);
  serve_action<StreamingCall<v1::ReadFileRequest>>("ReadFile", &Methods::RequestReadFile,
                                                   &Start::mutable_read_file);
  serve_action<ResultCall<v1::WriteFileRequest>>("WriteFile", &Methods::RequestWriteFile,
                                                 &Start::mutable_write_file);
  serve<DuplexCall>("Operate", &Methods::RequestOperate, [this](const CallPtr& call) {
    call->receive([this, call](v1::Control* first) {
      v1::Start none;
      guard(call, [&] {
        // A reload may have come between the call's headers and its first message.
        call->client = call->authenticate(settings_);
        start(call, first ? *first->mutable_start() : none);
      });
    });
  });
  serve<UnaryCall<v1::CancelRequest, v1::CancelResponse>>(
      "Cancel", &Methods::RequestCancel, [this](const auto& call) {
        v1::CancelResponse response;
        response.set_cancelled(cancel(*call, call->request.id()));
        call->reply(response);
      });
  serve<UnaryCall<v1::ListBackendsRequest, v1::ListBackendsResponse>>(
      "ListBackends", &Methods::RequestListBackends,
      [this](const auto& call) { list_backends(call); });
}

void Service::configure(Settings settings) {
  const Settings old = std::exchange(settings_, std::move(settings));
  for (const auto& [name, identity] : old.by_name) {
    if (const auto kept = settings_.by_name.find(name); kept != settings_.by_name.end()) {
      host_.update_client(kept->second);
    } else {
      host_.remove_client(name);
      // Whoever gets the name next must not be given this client's remembered results.
      accounts_.erase(name);
    }
  }
  for (const JobPtr& job : jobs_) job->cancel_if_revoked(settings_);
}

void Service::enter(Phase phase) {
  phase_ = phase;
  if (phase != Phase::serving) readiness_.stop_serving();
}

void Service::guard(const CallPtr& call, const std::function<void()>& work) {
  const auto refuse = [&](const Error& error) {
    call->refuse(error);
    metrics_.count_refusal(name_of(code_for(error)));
    note(LogLevel::info, "refused",
         {{"id", call->id.empty() ? random_id() : call->id},
          {"client", call->client ? Fields(call->client->name) : Fields()},
          {"method", call->method},
          {"peer", call->context.peer()},
          {"error", error.name()}});
  };
  try {
    if (!call->is_over()) work();
  } catch (const Error& error) {
    refuse(error);
  } catch (const std::exception& error) {
    refuse(Error("HostError", error.what(), Status::unavailable));
  }
}

const std::shared_ptr<Service::Account>& Service::account_of(const Call& call) {
  std::shared_ptr<Account>& account = accounts_[call.client->name];
  if (!account) account = std::make_shared<Account>();
  return account;
}

void Service::admit(Call& call) {
  call.client = call.authenticate(settings_);
  // Cancelling makes room, and is answered at once.
  if (call.method == std::string_view("Cancel")) return;
  const std::shared_ptr<void>& token = account_of(call)->call_token;
  if (token.use_count() > call.client->max_calls) {
    throw Error("TooManyCalls",
                fmt::format("the client '{}' may have {} calls under way; wait for some, or raise "
                            "its `max_calls`",
                            call.client->name, call.client->max_calls));
  }
  call.quota = token;
}

void Service::start(const CallPtr& call, v1::Start& request) {
  const std::string run_id = request.run().id();
  if (std::max(run_id.size(), request.id().size()) > kLongestId) {
    throw Error("BadRequest", "an id may have at most 1024 bytes");
  }
  call->id = !run_id.empty() ? run_id : request.id().empty() ? random_id() : request.id();
  Account& account = *account_of(*call);
  call->unsent_repeats = account.unsent_repeats;
  call->listing = {call.get(), [calls = calls_](Call* gone) { calls->erase(gone); }};
  calls_->insert(call.get());
  std::string fingerprint = run_id.empty() ? "" : Ledger::fingerprint(request.run());
  if (!run_id.empty() && account.ledger.repeat(run_id, fingerprint, call)) {
    metrics_.count_repeat();
    return note(LogLevel::info, "repeated", {{"id", call->id}, {"client", call->client->name}});
  }

  Action action = take_action(request);
  check_and_localise(action);
  // Gathering a file for a client that does not read would hold up to 1 GiB.
  const Streaming streaming{
      .input = request.stream_input() || request.has_connect(),
      .output = request.stream_output() || request.has_read_file() || request.has_save_workspace()};
  const bool is_in_session =
      !request.has_open_session() &&
      std::visit([](const auto& each) { return !each.session.empty(); }, action);
  const Origin origin{call->client->name, account_of(*call), call->method, call->id, run_id,
                      request.id(),       request.has_run(), is_in_session};
  // So that the audit log has it too.
  if (auto* run = std::get_if<Request>(&action)) run->id = call->id;
  const auto job =
      std::make_shared<Job>(host_.start(std::move(action), streaming, call->client), call,
                            streaming.input, [this, origin](Job& ended, Result result) {
                              return conclude(origin, ended, std::move(result));
                            });
  jobs_.insert(job);
  if (!run_id.empty()) account.ledger.begin(run_id, std::move(fingerprint), job);
  for (const std::string& id : {origin.run_id, origin.cancel_id}) {
    if (!id.empty()) account.cancellable.emplace(id, job.get());
  }
  job->start(listener_.loop());
}

void Service::check_and_localise(Action& action) const {
  std::string& session =
      std::visit([](auto& each) -> std::string& { return each.session; }, action);
  const auto* run = std::get_if<Request>(&action);
  const bool may_open = std::holds_alternative<OpenSession>(action) || (run && run->opens_session);
  if (phase_ != Phase::serving && (session.empty() || may_open)) throw stopping();
  if (run && run->opens_session && replica_.is_one_of_several()) {
    throw Error("BadRequest",
                "with several replicas, opens_session could make an empty twin of a session that "
                "another has; use OpenSession");
  }
  session = replica_.own_name(session);
}

Answer Service::conclude(const Origin& origin, Job& job, Result result) {
  if (phase_ >= Phase::stopping && !job.was_cancelled()) explain_stop(result, origin.is_in_session);
  if (origin.is_run) metrics_.count_run(result);
  metrics_.count_denials(result);
  // After the answer has left. Only an error's name is logged: its message may quote the code.
  listener_.loop().post(
      [origin, status = result.status, backend = result.backend, queued = result.queued,
       duration = result.duration,
       error = result.error && result.status != Status::error ? result.error->name : ""] {
        Fields fields{{"id", origin.id},
                      {"client", origin.client},
                      {"method", origin.method},
                      {"status", to_string(status)},
                      {"backend", backend},
                      {"queued_ms", rounded(queued)},
                      {"duration_ms", rounded(duration)}};
        if (!error.empty()) fields["error"] = error.substr(0, 64);
        note(LogLevel::info, "finished", fields);
      });

  Answer answer;
  if (result.status == Status::rejected || result.status == Status::unavailable) {
    const Failure failure = result.error.value_or(Failure());
    metrics_.count_refusal(
        name_of(code_for(answer.emplace<Error>(failure.name, failure.message, result.status))));
  } else {
    if (origin.is_run) result.id = origin.run_id;
    result.session = replica_.public_name(result.session);
    answer = std::make_shared<const v1::Result>(to_message(std::move(result)));
  }
  Account& account = *origin.account;
  for (const std::string& id : {origin.run_id, origin.cancel_id}) {
    for (auto [entry, end] = account.cancellable.equal_range(id); entry != end;) {
      entry = entry->second == &job ? account.cancellable.erase(entry) : std::next(entry);
    }
  }
  if (!origin.run_id.empty()) {
    account.ledger.end(origin.run_id, answer);
    account.ledger.trim(settings_.remember);
  }
  jobs_.erase(job.shared_from_this());
  return answer;
}

bool Service::cancel(const Call& call, const std::string& id) {
  const auto [first, end] = account_of(call)->cancellable.equal_range(id);
  for (auto entry = first; entry != end; ++entry) entry->second->cancel();
  return first != end;
}

void Service::list_backends(
    const std::shared_ptr<UnaryCall<v1::ListBackendsRequest, v1::ListBackendsResponse>>& call) {
  std::vector<std::string> names = host_.backends(call->client.get());
  if (const std::string& wanted = call->request.backend(); !wanted.empty()) {
    if (std::ranges::count(names, wanted) == 0) {
      throw Error("Forbidden",
                  "the client '" + call->client->name + "' has no backend '" + wanted + "'");
    }
    names = {wanted};
  }
  health_.ask(names, [call, names](const BackendHealth::Reports& reports) {
    v1::ListBackendsResponse response;
    for (const std::string& name : names) *response.add_backends() = reports.at(name);
    call->reply(std::move(response));
  });
}

void Service::drop_unread_results() {
  std::erase_if(*calls_, [this](Call* call) {
    if (!call->answered_at) return false;
    const bool is_client = settings_.by_name.contains(call->client->name);
    const auto waited = std::chrono::steady_clock::now() - *call->answered_at;
    if (waited < (is_client ? kTimeToRead : kRemovedClientsTimeToRead)) return false;
    call->context.TryCancel();
    return true;
  });
}

void Service::forget_old_ids() {
  for (auto& [client, account] : accounts_) account->ledger.trim(settings_.remember);
}

}  // namespace sandhost::server
