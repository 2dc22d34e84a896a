#include "job/exchange.hpp"

#include <algorithm>
#include <csignal>

#include "base/error_text.hpp"
#include "job/collector.hpp"
#include "job/cpu_account.hpp"
#include "job/outcome.hpp"
#include "job/tool_relay.hpp"

namespace sandhost::detail {
namespace {

// A guest has this long to end a job once it is told to stop. It gives a cell two seconds of that.
constexpr Duration kStopGrace = 8s;
// A stopped job that keeps returning files gets more time, up to this total.
constexpr Duration kLongestGrace = 5min;

// The host's side of one job.
class Exchange {
 public:
  Exchange(RunningSandbox& sandbox, const GuestJob& job, OperationState& operation, Result& result,
           FairSemaphore::Permit cpu_turn)
      : sandbox_(sandbox),
        job_(job),
        operation_(operation),
        result_(result),
        runs_code_(job.runs_code()),
        cpu_(job, sandbox.cpus, std::move(cpu_turn)),
        collector_(
            {job.type, job.output_limit, job.streaming.output, job.repeat_filter, job.max_output},
            operation, result),
        tools_(job.request_with_tools ? std::make_unique<ToolRelay>(sandbox, job, operation, result)
                                      : nullptr),
        channel_(sandbox.link(), *operation.waker, job.type, job.payload,
                 [this](const protocol::Frame& frame) { take(frame); }),
        unsent_(job.input),
        input_is_open_(job.takes_input) {}

  uint32_t channel() const { return channel_.id(); }
  Clock::duration preparation() const { return cpu_.preparation(); }

  Task<> run() {
    while (!channel_.is_over()) {
      if (tools_) co_await tools_->step();
      if (channel_.is_over()) break;
      forward_caller_updates();
      give_credit();
      if (stalled_for_ > BufferBudget::kLongestWait) {
        sandbox_.link().close("its result waited too long for room in buffer_budget");
        break;
      }
      if (stopped_because_ == Status::ok) send_input();
      const bool is_due = Clock::now() >= deadline();
      if (stopped_because_ == Status::ok &&
          (is_due || operation_.cancelled() || collector_.overflowed())) {
        stop(is_due ? Status::timeout : Status::cancelled);
        if (channel_.is_over()) break;
      } else if (is_due && !replace_silent_stream()) {
        sandbox_.link().close("its guest did not answer when told to stop");
        break;
      }
      const auto next_step =
          std::min(cpu_.expire_turn(), tools_ ? tools_->next_deadline() : kNever);
      co_await operation_.waker->sleep_until(std::min(
          next_step, stalled_since_ ? Clock::now() + BufferBudget::kPollInterval : deadline()));
    }
    collector_.finish();
    result_.timing.cpu_wait = cpu_.waited();
    describe_end();
    if (tools_) describe_failure_of_tools();
    if (result_.status == Status::lost || (result_.status == Status::error && runs_code_)) {
      co_await look_for_out_of_memory();
    }
  }

 private:
  void stop(Status why) {
    stopped_because_ = why;
    since_ = Clock::now();
    channel_.send(Type::stop);
    if (tools_) tools_->stop();
    // A run needs credit to finish, and a reader that has stalled would never provide it.
    if (job_.type == Type::run) channel_.acknowledge(collector_.note_consumed(SIZE_MAX));
    // A guest that cannot hear the host keeps to its own timeout, but only the end of its sandbox
    // can cancel it.
    if (why == Status::cancelled && !sandbox_.link().is_duplex()) {
      sandbox_.link().close("it was cancelled");
    }
  }

  // A session's guest may be silent only because its stream hangs, so it gets one new stream.
  bool replace_silent_stream() {
    return is_in_session() && !std::exchange(has_replaced_stream_, true) &&
           sandbox_.link().replace_stream();
  }

  bool is_in_session() const { return !result_.session.empty(); }

  void take(const protocol::Frame& frame) {
    if (frame.type == Type::cpu_report && runs_code_) {
      auto report = protocol::decode<protocol::CpuReport>(frame.payload);
      // Code that can forge a report must not stretch its timeout with one.
      if (!sandbox_.is_guest_hidden) report.waited_ms = 0;
      cpu_.take(report);
      // A report can bring the deadline forward.
      return operation_.waker->wake();
    }
    if (const size_t held = collector_.take(frame); held > 0) {
      operation_.share().add(held);
      credit_due_ += held;
      give_credit();
    }
    if (credit_due_ > protocol::kMaxUnacknowledgedBytes) {
      throw protocol::ProtocolError("more data than the window");
    }
    if (collector_.overflowed() || stalled_since_) operation_.waker->wake();
  }

  // Credit is withheld while the buffer budget is full, which pauses the guest. That time is the
  // host's doing, so it counts against none of the job's deadlines. The exception is a client that
  // is not reading its results, which must not gain running time by that.
  void give_credit() {
    if (credit_due_ < protocol::kWindowBytes / 4) return;
    const auto now = Clock::now();
    if (stalled_since_) {
      const Clock::duration stall = now - *std::exchange(stalled_since_, std::nullopt);
      stalled_for_ += stall;
      if (!runs_code_ || stopped_because_ != Status::ok) {
        since_ = now;
      } else if (!operation_.share().is_client_behind()) {
        since_ += stall;
      }
    }
    // With less than this withheld, the guest still has credit, even counting what the channel has
    // yet to acknowledge.
    const bool may_be_paused = credit_due_ >= 3 * protocol::kWindowBytes / 4;
    BufferBudget::Share& share = operation_.share();
    // A guest that cannot hear the host cannot be paused. Its engine's log bounds what it sends.
    if (!sandbox_.link().is_duplex() || share.may_grow() ||
        (may_be_paused && share.take_overdraft())) {
      channel_.acknowledge(std::exchange(credit_due_, 0));
    } else if (may_be_paused) {
      stalled_since_ = now;
    }
  }

  // Returns when the guest was last heard from, or could first answer. A session's guest is not
  // blamed while its stream is broken, because giving up on it would lose the session.
  Clock::time_point silent_since() const {
    const GuestLink& link = sandbox_.link();
    if (link.is_broken() && is_in_session()) return Clock::now();
    return std::max({since_, collector_.last_activity(), link.attached_at()});
  }

  Clock::time_point deadline() const {
    if (stopped_because_ != Status::ok)
      return std::min(silent_since() + kStopGrace, since_ + kLongestGrace);
    if (!job_.timeout) return kNever;
    if (runs_code_) return cpu_.deadline(since_ + *job_.timeout + time_for_tools());
    const bool waits_for_caller =
        collector_.has_unread() || (job_.streaming.input && input_is_open_ && unsent_.empty());
    return waits_for_caller ? kNever : silent_since() + *job_.timeout;
  }

  // Returns how far the wait for tools has put the deadline off. Code that keeps a CPU busy
  // meanwhile is not only waiting, so it gains nothing once it has used its timeout that way.
  Clock::duration time_for_tools() const {
    if (!tools_ || cpu_.running() >= job_.timeout) return {};
    const Clock::duration longest = sandbox_.config().max_timeout;
    return tools_->is_waiting() ? longest : std::min(tools_->waited(), longest);
  }

  void describe_failure_of_tools() {
    const std::optional<protocol::Outcome>& outcome = tools_->outcome();
    if (!outcome) return;
    const std::string why = "the tools could not be served: " + outcome->error_message;
    if (channel_.outcome && channel_.outcome->error_code() == ErrorCode::refused) {
      set_failure(result_, {ErrorCode::refused, why});
    } else {
      keep_warning(result_.warnings, why);
    }
  }

  void forward_caller_updates() {
    const OperationState::CallerUpdates updates = operation_.take_updates(runs_code_);
    channel_.acknowledge(collector_.note_consumed(updates.output_consumed));
    for (const OperationState::Control& control : updates.controls) {
      if (const auto* size = std::get_if<TerminalSize>(&control)) {
        channel_.send(Type::resize,
                      protocol::encode(protocol::TerminalSize{size->columns, size->rows}));
      } else {
        channel_.send(Type::signal, protocol::encode(int32_t{std::get<int>(control)}));
      }
    }
  }

  void send_input() {
    while (input_is_open_ && !operation_.cancelled()) {
      const size_t sent = channel_.send_input(unsent_);
      unsent_.remove_prefix(sent);
      if (sent > 0 && !runs_code_) since_ = Clock::now();
      if (!unsent_.empty()) return;
      std::optional<std::string> next =
          job_.streaming.input ? operation_.take_input() : std::nullopt;
      if (!next) {
        input_is_open_ = false;
        if (!runs_code_) since_ = Clock::now();
        return channel_.send(Type::input_end);
      }
      unsent_ = piece_ = std::move(*next);
      if (unsent_.empty()) return;
    }
  }

  void describe_end() {
    const std::optional<protocol::Outcome>& outcome = channel_.outcome;
    if (!outcome && stopped_because_ == Status::ok) {
      return set_failure(result_, {ErrorCode::sandbox_lost,
                                   "the sandbox was lost: " + sandbox_.link().why_closed()});
    }
    if (!outcome) return describe_stop();
    copy_outcome(*outcome, result_);
    sandbox_.note_memory_kills(outcome->kernel_kills);
    const bool was_stopped = outcome->ending == protocol::EndReason::stopped;
    // Code that ends before the guest has noticed is over the limit all the same.
    if (const Duration limit(job_.cpu.time_limit_ms);
        limit > 0s && result_.usage.cpu > limit && stopped_because_ != Status::cancelled) {
      return set_failure(result_,
                         {ErrorCode::timeout,
                          "it used more than its `cpu_time` limit of " + describe_duration(limit)});
    }
    // A guest that cannot hear the host stops its code by itself, and only at the timeout.
    if (was_stopped && stopped_because_ == Status::ok && !sandbox_.link().is_duplex()) {
      stopped_because_ = Status::timeout;
    }
    if (collector_.overflowed() || (was_stopped && stopped_because_ != Status::ok)) {
      return describe_stop();
    }
    set_status(*outcome, job_, sandbox_.limits.memory, result_);
  }

  void describe_stop() {
    if (collector_.overflowed()) {
      result_.out = {};
      set_failure(result_,
                  {ErrorCode::too_large, "a result holds at most 1GiB; stream anything larger"});
    } else if (stopped_because_ == Status::cancelled) {
      set_failure(result_, {ErrorCode::cancelled, operation_.cancel_reason});
    } else {
      const char* what =
          runs_code_ ? "it was stopped at its timeout of " : "the sandbox did not answer for ";
      set_failure(result_,
                  {ErrorCode::timeout, what + describe_duration(job_.timeout.value_or(0s))});
    }
  }

  // The kernel's out-of-memory killer leaves no trace inside the sandbox, so the plugin is asked.
  Task<> look_for_out_of_memory() {
    const bool was_killed = co_await sandbox_.ran_out_of_memory();
    if (!was_killed) co_return;
    // An exception explains the failure better. In a session, the kill may also be an older job's.
    const bool raised = result_.error && !result_.error->traceback.empty();
    if (result_.status == Status::lost || result_.exit_code == 128 + SIGKILL ||
        (!raised && !is_in_session())) {
      set_out_of_memory(sandbox_.limits.memory, result_);
    } else {
      result_.warnings.emplace_back("the memory limit has killed one of the code's processes");
    }
  }

  RunningSandbox& sandbox_;
  const GuestJob& job_;
  OperationState& operation_;
  Result& result_;
  bool runs_code_;
  CpuAccount cpu_;
  Collector collector_;
  // The relay is null unless the job is a run that has tools.
  std::unique_ptr<ToolRelay> tools_;
  Channel channel_;
  // `unsent_` points into the job's input at first, and then into the last streamed piece.
  std::string piece_;
  std::string_view unsent_;
  bool input_is_open_;
  bool has_replaced_stream_ = false;
  // The status is `ok` until the host tells the guest to stop.
  Status stopped_because_ = Status::ok;
  // The time from which the current deadline counts.
  Clock::time_point since_ = Clock::now();
  // Bytes that have gone into the result, and that the guest has not been given credit for.
  size_t credit_due_ = 0;
  std::optional<Clock::time_point> stalled_since_;
  Clock::duration stalled_for_{};
};

}  // namespace

Task<> exchange(RunningSandbox& sandbox, const GuestJob& job, OperationState& operation,
                Result& result) {
  operation.check_cancelled();
  FairSemaphore::Permit cpu_turn;
  if (job.takes_cpu_turn && sandbox.cpus && sandbox.link().is_duplex()) {
    cpu_turn = co_await sandbox.cpus->wait_for_turn(operation);
    if (!sandbox.link().is_open()) {
      throw Error(ErrorCode::unavailable, "the sandbox was lost: " + sandbox.link().why_closed());
    }
  }
  const auto began = Clock::now();
  Exchange under_way(sandbox, job, operation, result, std::move(cpu_turn));
  if (sandbox.egress && job.runs_code())
    sandbox.egress->attribution.begin_job(under_way.channel(), result, operation.client_name());
  co_await under_way.run();
  if (!job.runs_code()) co_return;
  operation.code_began_at = began + under_way.preparation();
  const auto ended = Clock::now();
  // A guest that cannot hear the host starts its code before the host has begun to listen.
  if (!sandbox.link().is_duplex()) {
    const auto by_guest = ended - std::chrono::duration_cast<Clock::duration>(result.timing.run);
    operation.code_began_at = std::min(*operation.code_began_at, by_guest);
  }
  result.timing.run = ended - *operation.code_began_at;
  result.warnings.insert(result.warnings.end(), sandbox.warnings.begin(), sandbox.warnings.end());
  if (sandbox.egress) sandbox.egress->attribution.end_job(under_way.channel(), result);
}

}  // namespace sandhost::detail
