// Finds out for clients whether backends are usable.
#pragma once

#include <sandhost/host.hpp>

#include <chrono>
#include <functional>
#include <future>
#include <map>
#include <string>
#include <utility>
#include <vector>

namespace sandhost::server {

// Runs Host::diagnose on other threads and caches its reports for a few seconds. A probe starts a
// sandbox, so concurrent callers share one. Use it only on the serving thread. The destructor waits
// for the probes under way, so close the host first.
class BackendProber {
 public:
  // Maps each backend's name to its latest report.
  using Reports = std::map<std::string, BackendReport>;
  // Runs a function later on the serving thread. It is called from other threads.
  using Post = std::function<void(std::function<void()>)>;

  // `host` must outlive the prober.
  BackendProber(const Host& host, Post post) : host_(host), post_(std::move(post)) {}

  // Calls `done` on the serving thread, perhaps before returning, with reports that include a
  // recent one for each of `backends`.
  void probe(const std::vector<std::string>& backends, std::function<void(const Reports&)> done);

 private:
  struct ProbeState {
    std::chrono::steady_clock::time_point stale_at;
    bool is_running = false;
    std::future<void> thread;
  };
  struct PendingQuery {
    std::vector<std::string> backends;
    std::function<void(const Reports&)> done;
  };

  void start_probe(const std::string& name, ProbeState& state);
  void answer_pending_queries();

  const Host& host_;
  const Post post_;
  Reports reports_;
  std::vector<PendingQuery> pending_;
  std::map<std::string, ProbeState> probes_;
};

}  // namespace sandhost::server
