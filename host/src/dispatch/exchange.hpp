// Sees one job through in a sandbox.
#pragma once

#include "backend/sandbox.hpp"
#include "dispatch/repeat_filter.hpp"

namespace sandhost::detail {

struct Job {
  Type type;
  std::string payload;
  // Sent first, before any that the caller streams.
  std::string_view input;
  bool takes_input = false;
  Streaming streaming;
  uint64_t output_limit = 0;
  // For code, how long it may run. For a transfer, how long it may stall.
  std::optional<Duration> timeout;
  bool keeps_session = false;
  // If set, streamed output goes through this.
  RepeatFilter* repeat_filter = nullptr;
};

// Fills in the result's status and products. A guest that will not stop is cut off.
Task<> exchange(Sandbox& sandbox, const Job& job, OperationState& progress, Result& result);

void set_failure(Result& result, Status status, std::string name, std::string message);

}  // namespace sandhost::detail
