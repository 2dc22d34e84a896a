#pragma once

#include <deque>

#include "job.hpp"

namespace sandhost::server {

// One client's runs that had an id, so that none runs twice. It lives on the loop.
class Ledger {
 public:
  // What makes two requests the same one.
  static std::string fingerprint(const v1::RunRequest& request);

  // Returns false if the id is new, and otherwise sees to the call. Throws Error.
  bool repeat(const std::string& id, const std::string& fingerprint, const CallPtr& call);
  void begin(const std::string& id, std::string fingerprint, const JobPtr& job);
  // One that never started is forgotten, so that it can be tried again.
  void end(const std::string& id, const Answer& answer);
  // The oldest go first. An id outlasts its result.
  void trim(const Settings::Remember& limits);

 private:
  using Clock = std::chrono::steady_clock;
  struct Record {
    std::string fingerprint;
    std::weak_ptr<Job> under_way;
    std::shared_ptr<const v1::Result> result;
    size_t bytes = 0;
    Clock::time_point ended;
  };
  using Records = std::map<std::string, Record>;

  Records records_;
  std::deque<Records::iterator> ended_;
  // How many at the front of that have lost their results.
  size_t emptied_ = 0;
  uint64_t bytes_ = 0;
};

}  // namespace sandhost::server
