// Passes the calls that a run's code makes to its tools on to the caller, and their answers back.
#pragma once

#include <sandhost/tool.hpp>

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "job/guest_job.hpp"
#include "runtime/operation_state.hpp"
#include "sandbox/running_sandbox.hpp"

namespace sandhost::detail {

// The host's side of one `tools` job. It enforces the run's ToolLimits, records each call in the
// audit log, and counts the time for which the code has waited. Use it only on the loop.
class ToolRelay {
 public:
  // Starts the job, which must come just before the run's own. The arguments must outlive this.
  ToolRelay(RunningSandbox& sandbox, const GuestJob& run, OperationState& operation,
            Result& result);

  // Does what is due. Call it whenever the operation is woken.
  Task<> step();
  // Withdraws every call, and refuses any later one.
  void stop();
  // Returns when step() is next due.
  Clock::time_point next_deadline() const;

  // Returns the time so far for which at least one call has been waiting for its answer.
  Clock::duration waited() const;
  bool is_waiting() const { return waiting_calls_ > 0; }
  // Returns how the job ended, if it has. It ends by itself only when it fails.
  const std::optional<protocol::Outcome>& outcome() const { return channel_.outcome; }

 private:
  // A client in the sandbox, which makes one call at a time.
  struct Connection {
    // The part of a call that has come. Once the call is too large, only its last bytes are kept.
    std::string received;
    bool is_too_large = false;
    // The id of the call that the client is waiting for, or zero.
    uint64_t call = 0;
  };

  // A call lasts until the caller has answered it, even if its client has gone.
  struct Call {
    const Tool* tool;
    // The arguments, until they are passed on.
    std::string arguments;
    size_t size;
    bool is_command;
    Clock::time_point deadline;
    // The number of the client that is waiting, if one still is.
    std::optional<uint32_t> connection;
    bool is_passed_on = false;
  };
  using Calls = std::map<uint64_t, Call>;

  void take(const protocol::Frame& frame);
  void receive(uint32_t number, std::string_view bytes);
  void disconnect(uint32_t number);
  void begin_call(uint32_t number, std::string_view bytes);
  void take_answer(ToolAnswer answer);
  void expire_calls();
  Calls::iterator next_to_pass_on();

  // Sends a client its answer. `error` is empty for a result.
  void reply(uint32_t number, std::string_view error, std::string_view content);
  // Fails a client's call at one of the limits, and says so in the result too.
  void refuse(uint32_t number, std::string_view error, const std::string& why);
  // Ends the wait for a call, which is withdrawn if the caller has it.
  void release(Calls::iterator call);
  void flush();

  Duration timeout_of(const Tool& tool) const;

  const Request& request_;
  RunningSandbox& sandbox_;
  OperationState& operation_;
  Result& result_;
  uint64_t max_size_;
  Channel channel_;
  std::map<uint32_t, Connection> connections_;
  Calls calls_;
  uint64_t last_call_ = 0;
  // The size of all arguments that are on their way or not yet answered.
  size_t held_bytes_ = 0;
  protocol::Buffer unsent_;
  size_t credit_due_ = 0;
  size_t waiting_calls_ = 0;
  Clock::time_point waiting_since_;
  Clock::duration waited_{};
  bool is_stopped_ = false;
};

}  // namespace sandhost::detail
