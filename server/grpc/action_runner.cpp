#include "grpc/action_runner.hpp"

#include <fmt/core.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include <chrono>
#include <cmath>
#include <iterator>
#include <new>
#include <utility>
#include <variant>

#include "core/log.hpp"
#include "grpc/messages.hpp"
#include "text/digest.hpp"

namespace sandhost::server {
namespace {

constexpr Duration kReadTimeout = std::chrono::minutes(30);
// A client that a reload has removed gets only enough time to hear that its calls were cancelled.
constexpr Duration kRemovedClientReadTimeout = std::chrono::seconds(5);

// Hands the call's ids to the host, so that its log and the audit log match the server's. A
// malformed `trace_id` is kept, for the host to refuse.
void pass_ids(const Rpc& rpc, Action& action) {
  const auto pass = [&]<class T>(T& each) {
    if constexpr (TracedAction<T>) {
      each.id = rpc.id;
      if (each.trace_id.empty()) each.trace_id = rpc.trace_id;
    }
  };
  std::visit(pass, action);
}

// Returns a digest that is equal for two requests only if the requests are equal, but for their
// traces. A retry may well be a part of another trace.
std::string fingerprint_of(v1::RunRequest& request) {
  std::string trace_id = std::exchange(*request.mutable_trace_id(), {});
  std::string bytes;
  {
    google::protobuf::io::StringOutputStream sink(&bytes);
    google::protobuf::io::CodedOutputStream stream(&sink);
    stream.SetSerializationDeterministic(true);  // Otherwise a map's entries come in any order.
    request.SerializeToCodedStream(&stream);
  }
  request.set_trace_id(std::move(trace_id));
  return text::digest(bytes);
}

// Returns the streams that the client asked for, and those that the proto says are always on. A
// file or an archive is never gathered into a result, where it could hold 1 GiB for a slow client.
Streaming streaming_of(const v1::Start& request) {
  return {.input = request.stream_input() || request.has_connect(),
          .output = request.stream_output() || request.has_read_file() ||
                    request.has_save_workspace() || request.has_watch(),
          .output_only = request.stream_output() && request.output_only()};
}

RpcOutcome encoded_outcome(Result result, const Worker::Post& post) {
  try {
    return encode(std::move(result), post);
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return Error(ErrorCode::host_error, "the server has no memory for the result", Status::lost);
  }
}

double rounded_milliseconds(std::chrono::duration<double, std::milli> time) {
  return std::round(time.count() * 1000) / 1000;
}

}  // namespace

ActionRunner::ActionRunner(const Host& host, CompletionLoop& loop, Metrics& metrics,
                           ServerSettings settings)
    : host_(host),
      loop_(loop),
      metrics_(metrics),
      settings_(std::move(settings)),
      replica_(settings_.listener.advertise) {}

void ActionRunner::configure(ServerSettings settings) {
  const ServerSettings old = std::exchange(settings_, std::move(settings));
  for (const auto& [name, identity] : old.by_name) {
    if (const auto kept = settings_.by_name.find(name); kept != settings_.by_name.end()) {
      host_.update_client(kept->second);
    } else {
      host_.remove_client(name);
      // A later client with the same name must not be given this client's remembered results.
      clients_.erase(name);
    }
  }
  for (const OperationBridgePtr& bridge : bridges_) bridge->cancel_if_revoked(settings_);
}

const std::shared_ptr<ActionRunner::ClientState>& ActionRunner::state_of(const Rpc& rpc) {
  std::shared_ptr<ClientState>& state = clients_[rpc.client->name];
  if (!state) state = std::make_shared<ClientState>();
  return state;
}

void ActionRunner::take_quota_slot(Rpc& rpc) {
  const std::shared_ptr<void>& token = state_of(rpc)->quota_token;
  if (token.use_count() > rpc.client->max_calls) {
    throw Error(ErrorCode::too_many_calls,
                fmt::format("the client '{}' may have {} calls under way; wait for some, or raise "
                            "its `max_calls`",
                            rpc.client->name, rpc.client->max_calls));
  }
  rpc.quota_slot = token;
}

void ActionRunner::start(const RpcPtr& rpc, v1::Start& request) {
  const std::string run_id = request.run().id();
  const std::shared_ptr<ClientState>& client = state_of(*rpc);
  rpc->unread_repeat_bytes = client->unread_repeat_bytes;
  rpc->registration = {rpc.get(), [rpcs = rpcs_](Rpc* gone) { rpcs->erase(gone); }};
  rpcs_->insert(rpc.get());
  std::string fingerprint = run_id.empty() ? "" : fingerprint_of(*request.mutable_run());
  if (!run_id.empty() && join_earlier_run(rpc, run_id, fingerprint)) return;

  Streaming streaming = streaming_of(request);
  streaming.tool_calls = rpc->is_bidirectional() && !request.run().tools().empty();
  Action action = take_action(request);
  check_phase_accepts(phase_, action);
  const SessionUse session_use = replica_.resolve_session(action);
  pass_ids(*rpc, action);
  const RequestSummary summary{.client_name = rpc->client->name,
                               .client_state = client,
                               .method = rpc->method,
                               .trace_id = rpc->trace_id,
                               .run_id = run_id,
                               .cancel_ids = rpc->given_ids,
                               .is_run = request.has_run(),
                               .lists_snapshots = request.list_sessions().snapshots(),
                               .session_use = session_use};
  const auto bridge = std::make_shared<OperationBridge>(
      host_.start(std::move(action), streaming, rpc->client), rpc, streaming,
      [this, summary](OperationBridge& finished, Result result) {
        finish(summary, finished, std::move(result));
      });
  bridges_.insert(bridge);
  if (!run_id.empty()) client->runs.begin(run_id, std::move(fingerprint), bridge);
  for (const std::string& id : summary.cancel_ids) client->cancellable.emplace(id, bridge.get());
  bridge->start(loop_);
}

bool ActionRunner::join_earlier_run(const RpcPtr& rpc, const std::string& id,
                                    const std::string& fingerprint) {
  const auto earlier = state_of(*rpc)->runs.find(id, fingerprint);
  if (!earlier) return false;
  if (earlier->run) {
    earlier->run->add_repeat(rpc);
  } else {
    deliver_repeat(earlier->response, *rpc);
  }
  metrics_.count_repeat();
  log_call("repeated", rpc->id, rpc->trace_id, {{"client", rpc->client->name}});
  return true;
}

void ActionRunner::finish(const RequestSummary& summary, OperationBridge& bridge, Result result) {
  if (phase_ >= ServerPhase::stopping && !bridge.was_cancelled()) {
    attribute_to_shutdown(result, summary.session_use);
  }
  if (summary.is_run) metrics_.count_run(result);
  metrics_.count_denials(result);
  log_finished(summary, result);
  // A client that missed a failed opening would send its cells to no session, each to run alone.
  if (summary.session_use == SessionUse::none && result.error &&
      result.error->code == ErrorCode::save_failed) {
    result.status = Status::rejected;
  }
  if (result.status == Status::rejected || result.status == Status::unavailable) {
    Error refusal(result.error.value_or(Failure()), result.status);
    metrics_.count_refusal(grpc_status_name(refusal));
    return conclude(summary, bridge, std::move(refusal), false);
  }
  replica_.publish_names(result, summary.session_use, summary.lists_snapshots);
  const bool has_run = result.attempts > 0;
  if (!is_slow_to_encode(result)) {
    return conclude(summary, bridge, encoded_outcome(std::move(result), post_to_worker_), has_run);
  }
  // The loop stops before the runner goes, and `bridges_` keeps the bridge until it is concluded.
  post_to_worker_([this, &loop = loop_, post = post_to_worker_, summary, &bridge, has_run,
                   result = std::move(result)]() mutable {
    loop.post(
        [this, summary, &bridge, has_run, outcome = encoded_outcome(std::move(result), post)] {
          conclude(summary, bridge, outcome, has_run);
        });
  });
}

void ActionRunner::conclude(const RequestSummary& summary, OperationBridge& bridge,
                            RpcOutcome outcome, bool has_run) {
  auto& cancellable = summary.client_state->cancellable;
  for (const std::string& id : summary.cancel_ids) {
    for (auto [entry, end] = cancellable.equal_range(id); entry != end;) {
      entry = entry->second == &bridge ? cancellable.erase(entry) : std::next(entry);
    }
  }
  if (!summary.run_id.empty()) remember(summary, outcome, has_run);
  const OperationBridgePtr kept = bridge.shared_from_this();
  bridges_.erase(kept);
  kept->conclude(std::move(outcome));
}

// The line is formatted at the end of the loop's turn, so that the response leaves first. It has
// only the name of sandhost's error, because a message or an exception may quote the client's code.
void ActionRunner::log_finished(const RequestSummary& summary, const Result& result) {
  const bool is_own_error =
      result.error && (result.status != Status::error || result.error->code != ErrorCode::other);
  loop_.defer([summary, id = result.id, status = result.status, backend = result.backend,
               queued = result.timing.queued, duration = result.duration,
               error = is_own_error ? result.error->name : ""] {
    LogFields fields{{"client", summary.client_name},
                     {"method", summary.method},
                     {"status", to_string(status)},
                     {"backend", backend},
                     {"queued_ms", rounded_milliseconds(queued)},
                     {"duration_ms", rounded_milliseconds(duration)}};
    if (!error.empty()) fields["error"] = error.substr(0, 64);
    log_call("finished", id, summary.trace_id, fields);
  });
}

void ActionRunner::remember(const RequestSummary& summary, const RpcOutcome& outcome,
                            bool has_run) const {
  auto& runs = summary.client_state->runs;
  if (!has_run) {
    runs.forget(summary.run_id);
  } else if (const auto* response = std::get_if<EncodedResult>(&outcome)) {
    runs.finish(summary.run_id, *response, (*response)->size());
  } else {
    runs.finish(summary.run_id, nullptr, 0);
  }
  runs.trim(settings_.remember);
}

bool ActionRunner::cancel(const Rpc& rpc, const std::string& id) {
  const auto [first, end] = state_of(rpc)->cancellable.equal_range(id);
  for (auto entry = first; entry != end; ++entry) entry->second->cancel();
  return first != end;
}

void ActionRunner::expire() {
  for (auto& [name, client] : clients_) client->runs.trim(settings_.remember);
  std::erase_if(*rpcs_, [this](Rpc* rpc) {
    if (!rpc->answered_at) return false;
    const bool is_client = settings_.by_name.contains(rpc->client->name);
    const auto waited = std::chrono::steady_clock::now() - *rpc->answered_at;
    if (waited < (is_client ? kReadTimeout : kRemovedClientReadTimeout)) return false;
    rpc->context.TryCancel();
    return true;
  });
}

}  // namespace sandhost::server
