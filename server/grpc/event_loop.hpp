#pragma once

#include <grpcpp/alarm.h>
#include <grpcpp/completion_queue.h>

#include <functional>
#include <mutex>
#include <thread>

namespace sandhost::server {

// What to do when one gRPC operation completes.
class Tag {
 public:
  // Returns what to give to gRPC. This must last until `then` is called.
  void* on(std::function<void(bool ok)> then) {
    then_ = std::move(then);
    return this;
  }
  bool is_pending() const { return then_ != nullptr; }
  void complete(bool ok) { std::exchange(then_, nullptr)(ok); }

 private:
  std::function<void(bool)> then_;
};

// One thread, on gRPC's completion queue, owns every call. gRPC's callback API would be shorter,
// but its threads sleep for 100 ms after each idle second.
class EventLoop {
 public:
  explicit EventLoop(std::unique_ptr<grpc::ServerCompletionQueue> queue)
      : queue_(std::move(queue)) {}
  EventLoop(const EventLoop&) = delete;
  EventLoop& operator=(const EventLoop&) = delete;
  ~EventLoop() { stop(); }

  // Does nothing if it is running.
  void start();
  // After the server has shut down.
  void stop();

  // Any thread may call these. The second waits.
  void post(std::function<void()> work);
  void call(const std::function<void()>& work);

  grpc::ServerCompletionQueue* queue() { return queue_.get(); }

 private:
  void run_posted();

  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  std::mutex mutex_;
  std::vector<std::function<void()>> posted_;
  bool is_stopping_ = false;
  grpc::Alarm alarm_;
  Tag rung_;
  std::thread thread_;
};

}  // namespace sandhost::server
