// Carries input, output and the result between gRPC calls and one of the host's operations.
#pragma once

#include <sandhost/operation.hpp>

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "core/settings.hpp"
#include "grpc/completion_loop.hpp"
#include "grpc/rpc.hpp"

namespace sandhost::server {

// How a call is to end: with a result, or with a refusal.
using RpcOutcome = std::variant<EncodedResult, Error>;

// Ends a call that repeats an earlier run's id with that run's outcome. An unread result stays in
// memory after its id has been forgotten, so the call is refused if its client has left too many.
void deliver_repeat(const RpcOutcome& outcome, Rpc& rpc);

// Joins an operation to the call that started it, and to any calls that repeat its id. The bridge
// takes output only as fast as the client reads it, and input only as fast as the sandbox does. It
// cancels the operation when every caller has gone. Use it only on the loop. Its owner must keep
// it until it has been concluded, and its calls keep it after that.
class OperationBridge : public std::enable_shared_from_this<OperationBridge> {
 public:
  // Takes the operation's result, once. It must call conclude(), then or later.
  using FinishHandler = std::function<void(OperationBridge&, Result)>;

  // `streaming` is what the operation was started with.
  OperationBridge(Operation operation, RpcPtr caller, Streaming streaming, FinishHandler on_finish)
      : operation_(std::move(operation)),
        caller_(std::move(caller)),
        awaits_input_(streaming.input),
        has_tools_(streaming.tool_calls),
        on_finish_(std::move(on_finish)) {}

  // Begins to relay. If the operation has already finished, the handler runs before this returns.
  void start(CompletionLoop& loop);
  // Ends the calls with `outcome`, after any output that is still to be sent.
  void conclude(RpcOutcome outcome);
  // Adds a call that will get the result, but none of the streamed output.
  void add_repeat(const RpcPtr& rpc);
  // Cancels the operation, whose callers still get its result.
  void cancel();
  // Cancels the operation if it still takes input or answers from a caller that `settings` no
  // longer admit.
  void cancel_if_revoked(const ServerSettings& settings);
  // Returns whether the bridge has cancelled the operation, for any of the reasons above.
  bool was_cancelled() const { return was_cancelled_; }

 private:
  void advance();
  void relay();
  void send_output();
  void send_tool_calls();
  void write_held_input();
  void take_answer(v1::ToolAnswer& piece);
  void receive_control();
  void apply_control(v1::Control* control);
  void watch_caller(const RpcPtr& rpc);
  void remove_caller(const Rpc* gone);

  // True while a call of advance() is queued on the loop. The operation sets it from the host's
  // threads, so it is declared first and destroyed last.
  std::atomic<bool> is_wakeup_posted_ = false;
  Operation operation_;
  // The call that started the operation, or null once it has gone or been answered.
  RpcPtr caller_;
  std::vector<RpcPtr> repeats_;
  bool awaits_input_;
  bool has_tools_;
  // The ids of the calls that the client has yet to answer, and what has come of one answer.
  std::set<uint64_t> open_calls_;
  std::string partial_answer_;
  // Code that waits for a tool reads no input, so what comes before the answer must wait here.
  std::string held_input_;
  bool is_end_of_input_held_ = false;
  FinishHandler on_finish_;
  std::optional<RpcOutcome> outcome_;
  // This keeps the result in the buffer budget while it is encoded, even if its caller goes.
  std::shared_ptr<void> buffer_share_;
  bool has_finished_ = false;
  bool is_receiving_ = false;
  bool has_all_controls_ = false;
  bool has_all_output_ = false;
  bool was_cancelled_ = false;
};

using OperationBridgePtr = std::shared_ptr<OperationBridge>;

}  // namespace sandhost::server
