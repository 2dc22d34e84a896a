// The thread that drives gRPC's completion queue. Comments in this folder call it "the loop".
#pragma once

#include <grpcpp/alarm.h>
#include <grpcpp/completion_queue.h>

#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

namespace sandhost::server {

// Holds the callback for one gRPC operation at a time.
class CompletionTag {
 public:
  // Stores `callback`, and returns the tag to pass to gRPC. This object must live until the
  // callback has run. The callback's argument says whether the operation succeeded.
  void* arm(std::function<void(bool ok)> callback) {
    callback_ = std::move(callback);
    return this;
  }
  // Returns whether the tag is armed and its operation has not completed.
  bool is_pending() const { return callback_ != nullptr; }
  // Disarms the tag and runs its callback, which may arm it again or destroy it.
  void complete(bool ok) { std::exchange(callback_, nullptr)(ok); }

 private:
  std::function<void(bool)> callback_;
};

// Runs the callbacks of a completion queue on one thread, so that calls need no locks. Nothing that
// runs there may block. gRPC's callback API would need less code, but its threads sleep for 100 ms
// after each idle second.
class CompletionLoop {
 public:
  explicit CompletionLoop(std::unique_ptr<grpc::ServerCompletionQueue> queue)
      : queue_(std::move(queue)) {}
  CompletionLoop(const CompletionLoop&) = delete;
  CompletionLoop& operator=(const CompletionLoop&) = delete;
  ~CompletionLoop() { stop(); }

  // Starts the thread, unless it is already running.
  void start();
  // Drains the queue and joins the thread. The gRPC server must have been shut down first.
  void stop();

  // Queues `work` for the loop. Any thread may call this. After stop(), the work is dropped.
  void post(std::function<void()> work);
  // Runs `work` when the current callback has returned. It costs less than post(), but only the
  // loop may call it.
  void defer(std::function<void()> work) { deferred_.push_back(std::move(work)); }
  // Runs `work` on the loop, waits for it, and rethrows what it threw. Call it from another thread,
  // between start() and stop().
  void call(const std::function<void()>& work);

  // Returns the queue, which this object owns. Every tag on it must be a CompletionTag.
  grpc::ServerCompletionQueue* queue() { return queue_.get(); }

 private:
  void run_posted();

  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  std::mutex mutex_;
  std::vector<std::function<void()>> posted_;
  std::vector<std::function<void()>> deferred_;
  bool is_stopping_ = false;
  // An alarm that is already due is the way to wake a completion queue from another thread.
  grpc::Alarm alarm_;
  CompletionTag alarm_tag_;
  std::thread thread_;
};

}  // namespace sandhost::server
