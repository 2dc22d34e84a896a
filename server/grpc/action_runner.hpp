// Starts the actions that clients ask for, and keeps track of them until they finish.
#pragma once

#include <sandhost/host.hpp>

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>

#include "core/idempotency_cache.hpp"
#include "core/metrics.hpp"
#include "core/phase.hpp"
#include "core/replica.hpp"
#include "core/settings.hpp"
#include "core/worker.hpp"
#include "grpc/completion_loop.hpp"
#include "grpc/operation_bridge.hpp"
#include "grpc/rpc.hpp"

namespace sandhost::server {

// Runs actions on the host for authenticated calls, and holds each client's quota and remembered
// ids. Every kind of action takes the same path, so a new one needs no change here. Use it only on
// the loop.
class ActionRunner {
 public:
  // `host`, `loop` and `metrics` must outlive the runner.
  ActionRunner(const Host& host, CompletionLoop& loop, Metrics& metrics, ServerSettings settings);

  const ServerSettings& settings() const { return settings_; }
  // Adopts reloaded settings, and ends the work that they no longer allow a client.
  void configure(ServerSettings settings);

  ServerPhase phase() const { return phase_; }
  void set_phase(ServerPhase phase) { phase_ = phase; }
  // Returns whether any action is under way.
  bool has_work() const { return !bridges_.empty(); }

  // Counts the call against its client's `max_calls` for as long as it lives. Throws Error if the
  // client is at that limit.
  void take_quota_slot(Rpc& rpc);
  // Starts the action in `request`, or joins the call to an earlier run with the same id. The call
  // is answered when the action ends. Takes the request's larger fields. Throws Error.
  void start(const RpcPtr& rpc, v1::Start& request);
  // Cancels the caller's actions that have this id, and returns whether there were any.
  bool cancel(const Rpc& rpc, const std::string& id);

  // Forgets old ids, and cancels the calls whose results have gone unread for too long. Call it
  // about once a second.
  void expire();

 private:
  // What the server keeps for each client.
  struct ClientState {
    IdempotencyCache<OperationBridge, grpc::Slice> runs;
    // The actions under way, by each id that Cancel can name them by.
    std::multimap<std::string, OperationBridge*> cancellable;
    // Each of the client's calls holds a copy, so the use count says how many there are.
    std::shared_ptr<void> quota_token = std::make_shared<char>();
    std::shared_ptr<uint64_t> unread_repeat_bytes = std::make_shared<uint64_t>();
  };
  // What finish() needs to know of a request, whose call may have gone by then.
  struct RequestSummary {
    std::string client_name;
    // This reference keeps the state alive if a reload removes the client.
    std::shared_ptr<ClientState> client_state;
    std::string_view method;
    std::string trace_id;
    // The id by which a run is remembered. It is empty unless the request itself had one.
    std::string run_id;
    // The ids by which Cancel can name the action.
    std::set<std::string> cancel_ids;
    bool is_run;
    bool lists_snapshots;
    SessionUse session_use;
  };

  const std::shared_ptr<ClientState>& state_of(const Rpc& rpc);
  bool join_earlier_run(const RpcPtr& rpc, const std::string& id, const std::string& fingerprint);
  void finish(const RequestSummary& summary, OperationBridge& bridge, Result result);
  void log_finished(const RequestSummary& summary, const Result& result);
  void conclude(const RequestSummary& summary, OperationBridge& bridge, RpcOutcome outcome,
                bool has_run);
  void remember(const RequestSummary& summary, const RpcOutcome& outcome, bool has_run) const;

  const Host& host_;
  CompletionLoop& loop_;
  Metrics& metrics_;
  ServerSettings settings_;
  const Replica replica_;
  ServerPhase phase_ = ServerPhase::serving;
  std::map<std::string, std::shared_ptr<ClientState>> clients_;
  std::set<OperationBridgePtr> bridges_;
  // The calls that have started or repeated an action. Each removes itself when it is destroyed,
  // which may be after the runner is.
  std::shared_ptr<std::set<Rpc*>> rpcs_ = std::make_shared<std::set<Rpc*>>();
  // The worker encodes and frees large results.
  Worker worker_;
  const Worker::Post post_to_worker_ = worker_.poster();
};

}  // namespace sandhost::server
