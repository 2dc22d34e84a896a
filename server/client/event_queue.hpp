// Lets one thread sleep until gRPC has completed a step, or until another thread wakes it.
#pragma once

#include <grpcpp/alarm.h>
#include <grpcpp/completion_queue.h>

#include <mutex>

namespace sandhost::client {

// One asynchronous step of a call, such as a read or a write. It must live until it has completed.
struct CallStep {
  // Returns the tag to give to gRPC.
  void* begin() {
    is_pending = true;
    return this;
  }

  bool is_pending = false;
  // Whether the step succeeded, when it last completed.
  bool ok = true;
};

// A completion queue that one thread waits on.
class EventQueue {
 public:
  EventQueue() = default;
  EventQueue(const EventQueue&) = delete;
  EventQueue& operator=(const EventQueue&) = delete;
  ~EventQueue() {
    while (wakeup_.is_pending) wait();
  }

  grpc::CompletionQueue* get() { return &queue_; }

  // Ends the current wait, or else the next one. Any thread may call this.
  void wake() {
    const std::scoped_lock lock(mutex_);
    if (!wakeup_.is_pending) {
      alarm_.Set(&queue_, gpr_inf_past(GPR_CLOCK_MONOTONIC), wakeup_.begin());
    }
  }

  // Blocks until a step has completed or wake() has been called, and returns that step.
  const CallStep* wait() {
    void* tag = nullptr;
    bool ok = false;
    queue_.Next(&tag, &ok);
    const std::scoped_lock lock(mutex_);
    auto* step = static_cast<CallStep*>(tag);
    *step = {.ok = ok};
    return step;
  }

 private:
  grpc::CompletionQueue queue_;
  grpc::Alarm alarm_;
  std::mutex mutex_;
  CallStep wakeup_;
};

}  // namespace sandhost::client
