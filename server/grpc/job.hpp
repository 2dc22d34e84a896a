#pragma once

#include "call.hpp"

namespace sandhost::server {

// A result, or why there is none.
using Answer = std::variant<std::shared_ptr<const v1::Result>, Error>;
void deliver(const Answer& answer, Call& call);
// Each repeat sends its own copy of a result, so a client that reads none of them is refused more.
void deliver_again(const Answer& answer, Call& call);

// Joins one of the host's operations to the call that started it, and to any that repeat that call.
// It takes output only as fast as the client does, and input only as fast as the sandbox does. It
// lives on the loop, for as long as it has work or a caller.
class Job : public std::enable_shared_from_this<Job> {
 public:
  // Called once, when the operation has ended.
  using Conclude = std::function<Answer(Job&, Result)>;

  Job(Operation operation, CallPtr caller, bool takes_input, Conclude conclude)
      : operation_(std::move(operation)),
        caller_(std::move(caller)),
        awaits_input_(takes_input),
        conclude_(std::move(conclude)) {}

  void start(EventLoop& loop);
  // Gives this call the result too.
  void add_repeat(const CallPtr& call);
  void cancel();
  // Cancels it if a caller whose credentials no longer hold could still send it input.
  void cancel_if_revoked(const Settings& settings);
  bool was_cancelled() const { return was_cancelled_; }

 private:
  void advance();
  void pass_output();
  void ask_for_control();
  void obey(v1::Control* control);
  void watch(const CallPtr& call);
  void forget(const Call* gone);

  // Set while a wake-up is on its way. It outlives the operation, which sets it.
  std::atomic<bool> is_due_ = false;
  Operation operation_;
  // Null once it has gone or been answered.
  CallPtr caller_;
  std::vector<CallPtr> repeats_;
  bool awaits_input_;
  Conclude conclude_;
  std::optional<Answer> answer_;
  bool is_receiving_ = false;
  bool has_all_controls_ = false;
  bool has_all_output_ = false;
  bool was_cancelled_ = false;
};

using JobPtr = std::shared_ptr<Job>;

}  // namespace sandhost::server
