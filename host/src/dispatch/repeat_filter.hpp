#pragma once

#include <array>

#include "runtime/operation_state.hpp"

namespace sandhost::detail {

// Streams the output of an idempotent request, which may run more than once. Bytes that an earlier
// attempt has streamed are left out. If an attempt prints something else, a marker is streamed, and
// then all of that attempt's output. So what follows the last marker is the result's output.
class RepeatFilter {
 public:
  explicit RepeatFilter(OperationState& progress) : progress_(progress) {}

  void begin_attempt();
  void emit(Chunk::Stream stream, std::string_view bytes);
  // The last attempt has ended, and may have printed less than an earlier one.
  void finish();

 private:
  struct Record {
    Chunk::Stream stream;
    // What the caller has had since the last marker.
    std::string streamed;
    // How much of that the current attempt has printed.
    size_t position = 0;
  };
  void start_again(Record& record);

  OperationState& progress_;
  std::array<Record, 2> records_{{{Chunk::Stream::out}, {Chunk::Stream::err}}};
};

}  // namespace sandhost::detail
