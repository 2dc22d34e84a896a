// Keeps a request that runs twice from streaming its output twice.
#pragma once

#include <array>
#include <string>

#include "runtime/operation_state.hpp"

namespace sandhost::detail {

// Streams the output of an idempotent request, which may run more than once. Bytes that an earlier
// attempt has streamed are left out. If an attempt prints something else, a marker is streamed, and
// then all of that attempt's output. What follows the last marker is thus the result's output.
class RepeatFilter {
 public:
  explicit RepeatFilter(OperationState& operation) : operation_(operation) {}

  // Call this before each attempt.
  void begin_attempt();
  // Streams the part of `bytes` that the caller has not had yet.
  void emit(Chunk::Stream stream, std::string_view bytes);
  // Call this after the last attempt, which may have printed less than an earlier one.
  void finish();

 private:
  struct Record {
    Chunk::Stream stream;
    // The bytes that have been streamed since the last marker.
    std::string streamed;
    // The number of those bytes that the current attempt has printed.
    size_t position = 0;
  };
  void start_again(Record& record);

  OperationState& operation_;
  std::array<Record, 2> records_{{{Chunk::Stream::out}, {Chunk::Stream::err}}};
};

}  // namespace sandhost::detail
