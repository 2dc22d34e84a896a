// The state behind an Operation, which is where callers' threads meet the event loop.
#pragma once

#include <sandhost/host.hpp>

#include <array>
#include <condition_variable>
#include <deque>
#include <list>
#include <memory>
#include <mutex>
#include <set>
#include <variant>
#include <vector>

#include "runtime/buffer_budget.hpp"
#include "runtime/cancel_scope.hpp"
#include "runtime/pollable_flag.hpp"

namespace sandhost::detail {

// Carries input and cancellation from the callers of one Operation to the coroutine that does its
// work, and carries output and the result back. Make it with make_shared.
class OperationState : public CancelScope, public std::enable_shared_from_this<OperationState> {
 public:
  using Event = Operation::Event;
  // A signal's number, or a terminal's new size.
  using Control = std::variant<int, TerminalSize>;

  // `loop` must live until `finish` has been called. It is null for a Delegate's operation.
  OperationState(Loop* loop, Streaming streams, std::shared_ptr<const Client> for_client = nullptr,
                 std::shared_ptr<BufferBudget::Share> share = nullptr)
      : streaming(streams),
        client(std::move(for_client)),
        loop_(loop),
        share_(std::move(share)),
        input_open_(streams.input) {}

  // Any thread may call the methods of this group. Operation documents them.
  bool wait_for(Event event, std::optional<Duration> timeout);
  int event_fd(Event event);
  void on_change(std::function<void()> wake);
  std::shared_ptr<void> when(Event event, std::function<void()> wake);
  std::shared_ptr<void> keep_in_budget();
  Result& wait();
  std::optional<Chunk> read();
  bool write(std::string_view bytes);
  void close_input();
  std::optional<ToolCall> next_call();
  void answer(ToolAnswer given);
  void control(Control wanted);
  void cancel();
  void detach();
  // Records that the Operation has been destroyed. Output is discarded from then on, and the work
  // is cancelled unless it was detached. Returns whether it was.
  bool abandon();

  // Only the loop may use the rest of the class.

  // What callers have done since the loop last asked.
  struct CallerUpdates {
    std::vector<Control> controls;
    size_t output_consumed = 0;
  };
  // Without `with_controls`, controls stay queued for a later job that has a process.
  CallerUpdates take_updates(bool with_controls);
  // Returns the next piece of input, an empty string if none has come yet, or nullopt at the end.
  std::optional<std::string> take_input();
  // Queues streamed output for the caller to read.
  void emit(Chunk::Stream stream, std::string_view bytes);
  // Queues a call to a tool, or its withdrawal, for the caller to take.
  void emit_call(ToolCall call);
  // Returns the answers that callers have given since the loop last asked.
  std::vector<ToolAnswer> take_answers();
  // Publishes the result. Call it exactly once.
  void finish(Result result);
  // Returns an empty name for the host's owner.
  std::string client_name() const { return client ? client->name : ""; }
  // Returns whether the client must leave the reserved part of each total to other clients.
  bool leaves_reserve() const { return client && !client->is_only_client; }
  // Returns the operation's part of the buffer budget, which is valid until `finish`.
  BufferBudget::Share& share() const { return *share_; }

  const Streaming streaming;
  // The client is null for the host's owner.
  std::shared_ptr<const Client> client;
  // The time that the operation has spent in queues so far.
  Clock::duration queued{};
  // When the operation's code or command last began.
  std::optional<Clock::time_point> code_began_at;
  // Input that has been taken cannot be sent again, so the request cannot be repeated.
  bool input_was_taken = false;
  // Nor can it be once a tool has been called, because the call may have had effects.
  bool has_called_tool = false;
  // The backend whose own policy the action runs under, if any. A fallback may have kept it.
  std::string policy_owner;
  // A Delegate's thread takes the place of the loop, and this function wakes it.
  std::function<void()> wake_delegate;

 private:
  struct Subscription {
    Event event;
    std::function<void()> wake;
  };

  // These five methods require the lock.
  void queue_output(Chunk::Stream stream, std::string piece);
  bool holds(Event event) const;
  void mark_awaited();
  void notify_callers();
  void notify_loop();

  Loop* loop_;
  std::mutex mutex_;
  std::condition_variable changed_;
  // Only next_call() waits on this, so that a call wakes one thread and no other.
  std::condition_variable called_;
  // Whether anyone has waited for Event::called on `changed_`.
  bool waits_for_calls_ = false;
  // Each Event has a flag, which is made when a caller first asks for its fd.
  std::array<std::optional<PollableFlag>, 4> flags_;
  std::function<void()> on_change_;
  std::list<Subscription> subscriptions_;
  // The share is null once the caller has taken the result.
  std::shared_ptr<BufferBudget::Share> share_;
  std::optional<Result> result_;
  std::deque<Chunk> output_;
  // With Streaming::whole_characters, each stream's last character waits here until it is whole.
  std::array<Chunk, 2> unfinished_{{{Chunk::Stream::out}, {Chunk::Stream::err}}};
  std::deque<std::string> input_;
  size_t input_bytes_ = 0;
  bool input_open_;
  std::deque<ToolCall> calls_;
  std::vector<ToolAnswer> answers_;
  // The ids of the calls that have been made and not answered.
  std::set<uint64_t> open_calls_;
  CallerUpdates updates_;
  bool detached_ = false;
  bool discards_output_ = false;
  bool wake_is_posted_ = false;
};

}  // namespace sandhost::detail
