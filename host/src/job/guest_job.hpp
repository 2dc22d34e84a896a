// Describes one piece of work for a guest.
#pragma once

#include <sandhost/action.hpp>

#include <optional>
#include <string>
#include <string_view>

#include "protocol/protocol.hpp"

namespace sandhost::detail {

class RepeatFilter;

// What the host sends to start a job, and the limits that it applies while the job runs.
struct GuestJob {
  protocol::Type type;
  // The encoded message that goes with `type`.
  std::string payload;
  // Input that is sent before any that the caller streams. It is borrowed from the action.
  std::string_view input;
  // Whether the guest expects input, and so must be told where it ends.
  bool takes_input = false;
  Streaming streaming;
  // The most bytes of each output stream that the guest may send, or zero for no limit.
  uint64_t output_limit = 0;
  // For code, how long it may run. For a transfer, how long it may stall.
  std::optional<Duration> timeout;
  // Whether the job keeps its session from being idle even though it has no timeout.
  bool keeps_session = false;
  // If this is set, streamed output goes through it.
  RepeatFilter* repeat_filter = nullptr;
  // A guest that sends more output than this has broken the protocol.
  uint64_t max_output = UINT64_MAX;
  // For code, what the payload says about CPU.
  protocol::CpuTerms cpu{};
  // Whether the job waits until a CPU is free. Someone is waiting on a session, so its jobs do not.
  bool takes_cpu_turn = false;
  // For a run, the package to name if its program is missing.
  std::string_view package{};
  // For a run that has tools, its request and the driver of its language.
  const Request* request_with_tools = nullptr;
  protocol::Driver driver = protocol::Driver::none;

  bool runs_code() const { return type == protocol::Type::run || type == protocol::Type::command; }
};

}  // namespace sandhost::detail
