#include "dispatch/exchange.hpp"

#include <csignal>
#include <cstring>

#include "dispatch/collector.hpp"

namespace sandhost::detail {
namespace {

using protocol::Ending;

// How long a guest has to end a job once it is told to. It gives a cell two seconds of that.
constexpr Duration kStopGrace = 8s;
// How long returning files may then drag on.
constexpr Duration kLongestGrace = 5min;

class Exchange {
 public:
  Exchange(Sandbox& sandbox, const Job& job, OperationState& progress, Result& result)
      : sandbox_(sandbox),
        job_(job),
        progress_(progress),
        result_(result),
        runs_code_(job.type == Type::run || job.type == Type::command),
        collector_({job.type, job.output_limit, job.streaming.output, job.repeat_filter}, progress,
                   result),
        channel_(sandbox.link(), *progress.waker, job.type, job.payload,
                 [this](const protocol::Frame& frame) { take(frame); }),
        unsent_(job.input),
        input_is_open_(job.takes_input) {}

  uint32_t channel() const { return channel_.id(); }

  Task<> run() {
    while (!channel_.is_over()) {
      pass_on_news();
      give_credit();
      if (stalled_for_ > BufferBudget::kLongestWait) {
        sandbox_.link().close("its result waited too long for room in buffer_budget");
        break;
      }
      if (stopped_because_ == Status::ok) send_input();
      const bool is_due = Clock::now() >= deadline();
      if (stopped_because_ == Status::ok &&
          (is_due || progress_.cancelled() || collector_.overflowed())) {
        stopped_because_ = is_due ? Status::timeout : Status::cancelled;
        since_ = Clock::now();
        channel_.send(Type::stop);
        // A run needs credit to end, which a reader that has stalled would never give it.
        if (job_.type == Type::run) channel_.acknowledge(collector_.note_consumed(SIZE_MAX));
        // A replay cannot hear that. It keeps to its timeout, but a cancel must end its sandbox.
        if (!is_due && sandbox_.link().is_replay()) sandbox_.link().close("it was cancelled");
        if (channel_.is_over()) break;
      } else if (is_due) {
        sandbox_.link().close("its guest did not answer when told to stop");
        break;
      }
      co_await progress_.waker->sleep_until(
          stalled_since_ ? Clock::now() + BufferBudget::kPollInterval : deadline());
    }
    collector_.finish();
    channel_.outcome ? describe(*channel_.outcome) : describe_loss();
    co_await look_for_out_of_memory();
  }

 private:
  void take(const protocol::Frame& frame) {
    if (const size_t held = collector_.take(frame); held > 0) {
      progress_.share().add(held);
      credit_due_ += held;
      give_credit();
    }
    if (credit_due_ > protocol::kMaxUnacknowledgedBytes) {
      throw protocol::Malformed("more data than the window");
    }
    if (collector_.overflowed() || stalled_since_) progress_.waker->wake();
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
      } else if (!progress_.share().is_client_behind()) {
        since_ += stall;
      }
    }
    // Below this the guest has credit left, whatever its channel has yet to acknowledge.
    const bool may_be_paused = credit_due_ >= 3 * protocol::kWindowBytes / 4;
    BufferBudget::Share& share = progress_.share();
    // A replay takes no credit from the host, and its engine's log bounds what it sends.
    if (sandbox_.link().is_replay() || share.may_grow() ||
        (may_be_paused && share.take_overdraft())) {
      channel_.acknowledge(std::exchange(credit_due_, 0));
    } else if (may_be_paused) {
      stalled_since_ = now;
    }
  }

  Clock::time_point deadline() const {
    if (stopped_because_ != Status::ok) {
      return std::min(std::max(since_, collector_.last_progress()) + kStopGrace,
                      since_ + kLongestGrace);
    }
    if (!job_.timeout) return kNever;
    return (runs_code_ ? since_ : std::max(since_, collector_.last_progress())) + *job_.timeout;
  }

  void pass_on_news() {
    const OperationState::CallerUpdates news = progress_.take_updates(runs_code_);
    channel_.acknowledge(collector_.note_consumed(news.output_consumed));
    for (const OperationState::Control& control : news.controls) {
      if (const auto* size = std::get_if<TerminalSize>(&control)) {
        channel_.send(Type::resize,
                      protocol::encode(protocol::TerminalSize{size->columns, size->rows}));
      } else {
        channel_.send(Type::signal, protocol::encode(int32_t{std::get<int>(control)}));
      }
    }
  }

  void send_input() {
    while (input_is_open_ && !progress_.cancelled()) {
      const size_t sent = channel_.send_input(unsent_);
      unsent_.remove_prefix(sent);
      if (sent > 0 && !runs_code_) since_ = Clock::now();
      if (!unsent_.empty()) return;
      std::optional<std::string> next =
          job_.streaming.input ? progress_.take_input() : std::nullopt;
      if (!next) {
        input_is_open_ = false;
        return channel_.send(Type::input_end);
      }
      unsent_ = piece_ = std::move(*next);
      if (unsent_.empty()) return;
    }
  }

  void describe_stop() {
    if (collector_.overflowed()) {
      result_.out = {};
      set_failure(result_, Status::error, "TooLarge",
                  "a result holds at most 1GiB; stream anything larger");
    } else if (stopped_because_ == Status::cancelled) {
      set_failure(result_, Status::cancelled, "Cancelled", progress_.cancel_reason);
    } else {
      set_failure(
          result_, Status::timeout, "Timeout",
          (runs_code_ ? "it was stopped at its timeout of " : "the sandbox did not answer for ") +
              describe_duration(job_.timeout.value_or(0s)));
    }
  }

  void describe_loss() {
    if (stopped_because_ != Status::ok) return describe_stop();
    set_failure(result_, Status::lost, kSandboxLost,
                "the sandbox was lost: " + sandbox_.link().why_closed());
  }

  void describe(const protocol::Outcome& outcome) {
    const auto bounded = [](const std::string& text) {
      return text.substr(0, protocol::kMaxErrorBytes);
    };
    if (!outcome.error_name.empty()) {
      result_.error = {bounded(outcome.error_name), bounded(outcome.error_message),
                       bounded(outcome.traceback)};
    }
    describe_state(outcome);
    sandbox_.note_memory_kills(outcome.kernel_kills);
    if (outcome.ending == Ending::stopped && stopped_because_ == Status::ok &&
        sandbox_.link().is_replay()) {
      stopped_because_ = Status::timeout;
    }
    if (collector_.overflowed() ||
        (outcome.ending == Ending::stopped && stopped_because_ != Status::ok)) {
      return describe_stop();
    }
    if (outcome.ending == Ending::failed || outcome.ending == Ending::stopped) {
      return describe_failure(outcome);
    }
    if (!runs_code_) return;
    result_.exit_code = outcome.exit_code;
    result_.status = outcome.exit_code == 0 ? Status::ok : Status::error;
    if (outcome.ending == Ending::out_of_memory) {
      describe_out_of_memory();
    } else if (outcome.error_name == "MemoryError" && !result_.ok()) {
      result_.status = Status::out_of_memory;
    } else if (outcome.signal != 0 && !result_.error) {
      const char* meaning = outcome.signal > 0 && outcome.signal < 32
                                ? ::strsignal(outcome.signal)
                                : "unnamed";  // NOLINT(concurrency-mt-unsafe)
      result_.error = {"Signal",
                       fmt::format("it was killed by signal {} ({})", outcome.signal, meaning)};
    }
  }

  void describe_state(const protocol::Outcome& outcome) {
    result_.state_lost = outcome.began_without_state || outcome.ended_without_state;
    if (outcome.began_without_state) {
      result_.warnings.emplace_back(
          "the session's state was lost before this run: its interpreter had ended and was "
          "restarted. Variables are gone; files remain");
    }
    if (outcome.ended_without_state) {
      result_.warnings.emplace_back(
          "the session's state was lost: its interpreter ended in this run and will be restarted. "
          "Variables are gone; files remain");
    }
  }

  void describe_failure(const protocol::Outcome& outcome) {
    Failure& error = result_.error
                         ? *result_.error
                         : result_.error.emplace(Failure{"IoError", "the guest gave no reason"});
    result_.status = job_.type == Type::run && outcome.error_name != "DiskFull"
                         ? Status::unavailable
                         : Status::error;
    if (job_.type == Type::run && outcome.error_name == "NotFound") {
      error.message += "; install it, or name another program under `languages` in the config";
    }
  }

  void describe_out_of_memory() {
    set_failure(result_, Status::out_of_memory, "OutOfMemory",
                "it used more than its memory limit of " + describe_size(sandbox_.budget.memory));
  }

  // The kernel's killer leaves no word in the sandbox, so the backend is asked.
  Task<> look_for_out_of_memory() {
    const bool was_lost = result_.status == Status::lost;
    if (!was_lost && !(result_.status == Status::error && runs_code_)) co_return;
    const bool was_killed = co_await sandbox_.ran_out_of_memory();
    if (!was_killed) co_return;
    // An exception is the better account, and in a session an older kill may be what was counted.
    const bool raised = result_.error && !result_.error->traceback.empty();
    if (was_lost || result_.exit_code == 128 + SIGKILL || (!raised && result_.session.empty())) {
      describe_out_of_memory();
    } else {
      result_.warnings.emplace_back("the memory limit has killed one of the code's processes");
    }
  }

  Sandbox& sandbox_;
  const Job& job_;
  OperationState& progress_;
  Result& result_;
  bool runs_code_;
  Collector collector_;
  Channel channel_;
  std::string piece_;
  std::string_view unsent_;
  bool input_is_open_;
  Status stopped_because_ = Status::ok;
  Clock::time_point since_ = Clock::now();
  size_t credit_due_ = 0;
  std::optional<Clock::time_point> stalled_since_;
  Clock::duration stalled_for_{};
};

}  // namespace

Task<> exchange(Sandbox& sandbox, const Job& job, OperationState& progress, Result& result) {
  progress.check_cancelled();
  const bool runs_code = job.type == Type::run || job.type == Type::command;
  Exchange under_way(sandbox, job, progress, result);
  if (sandbox.egress && runs_code)
    sandbox.egress->attribution.begin_job(under_way.channel(), result, progress.client_name());
  co_await under_way.run();
  if (!runs_code) co_return;
  result.warnings.insert(result.warnings.end(), sandbox.warnings.begin(), sandbox.warnings.end());
  if (sandbox.egress) sandbox.egress->attribution.end_job(under_way.channel(), result);
}

void set_failure(Result& result, Status status, std::string name, std::string message) {
  result.status = status;
  // An interrupted cell's traceback shows where it was.
  std::string traceback = result.error ? std::move(result.error->traceback) : std::string();
  result.error = {std::move(name), std::move(message), std::move(traceback)};
}

}  // namespace sandhost::detail
