#pragma once

#include <future>

#include "event_loop.hpp"
#include "messages.hpp"

namespace sandhost::server {

// Tries backends off the loop. A trial costs a sandbox, so callers share them. It lives on the
// loop.
class BackendHealth {
 public:
  using Reports = std::map<std::string, v1::Backend>;

  BackendHealth(const Host& host, EventLoop& loop) : host_(host), loop_(loop) {}

  // Calls back, with at least those backends.
  void ask(const std::vector<std::string>& backends, std::function<void(const Reports&)> then);

 private:
  struct Trial {
    std::chrono::steady_clock::time_point stale_at;
    bool is_running = false;
    std::future<void> thread;
  };
  struct Question {
    std::vector<std::string> backends;
    std::function<void(const Reports&)> then;
  };
  void try_backend(const std::string& name, Trial& trial);
  void answer_questions();

  const Host& host_;
  EventLoop& loop_;
  Reports reports_;
  std::vector<Question> questions_;
  std::map<std::string, Trial> trials_;
};

}  // namespace sandhost::server
