// The work behind one Operation, as the thread that does it sees it.
#pragma once

#include <sandhost/delegate.hpp>

#include <atomic>

#include "client/event_queue.hpp"

namespace sandhost::client {

// Only the job's own thread waits on the queue, and whatever may concern that thread wakes it.
struct ClientJob {
  explicit ClientJob(Streaming streams)
      : streaming(streams), source(streams, [this] { queue.wake(); }) {}

  // Makes the job drop its call, without waiting for the server. Any thread may call this.
  void abandon() {
    is_abandoned = true;
    source.cancel();
  }

  // Returns whether a step is to stop. One that cleans up goes on when the job is only cancelled.
  bool must_stop(bool cleans_up) const {
    return cleans_up ? is_abandoned.load() : source.is_cancelled();
  }

  const Streaming streaming;
  EventQueue queue;
  OperationSource source;
  std::atomic<bool> is_abandoned = false;
};

// Returns the result of an action that failed on this side of the connection.
inline Result failed_result(const Error& error) {
  return {.status = error.status(), .error = error.failure()};
}

inline Result cancelled_result() {
  return failed_result({ErrorCode::cancelled, "the caller cancelled it"});
}

// Returns ErrorCode::other if the result has none of sandhost's own errors.
inline ErrorCode error_code_of(const Result& result) {
  return result.error ? result.error->code : ErrorCode::other;
}

}  // namespace sandhost::client
