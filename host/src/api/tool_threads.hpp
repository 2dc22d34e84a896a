// Runs the functions of a request's tools, for callers of the C++ API.
#pragma once

#include <sandhost/tool.hpp>

#include <condition_variable>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <stop_token>
#include <vector>

#include "runtime/operation_state.hpp"

namespace sandhost::detail {

// Takes an operation's calls on threads of its own, and always keeps one of them free for the next.
// The threads keep this object alive, and end with the operation.
class ToolThreads : public std::enable_shared_from_this<ToolThreads> {
 public:
  // Every tool must have a function.
  ToolThreads(std::shared_ptr<OperationState> operation, std::vector<Tool> tools)
      : operation_(std::move(operation)), tools_(std::move(tools)) {}

  // Starts the first thread. Throws Error if the system has none to give.
  void start();
  // Asks the functions that are running to stop, and waits until they have returned. Call it once
  // the operation has been abandoned.
  void stop_and_wait();

 private:
  // These two require the lock.
  bool add_thread();
  void stop_calls();

  void serve();
  ToolAnswer perform(const ToolCall& call, std::stop_token stop) const;

  std::shared_ptr<OperationState> operation_;
  std::vector<Tool> tools_;
  std::mutex mutex_;
  std::condition_variable has_ended_;
  // A call's withdrawal may come to one thread before another has begun the call.
  std::map<uint64_t, std::stop_source> stops_;
  bool is_over_ = false;
  size_t threads_ = 0;
  size_t busy_threads_ = 0;
};

}  // namespace sandhost::detail
