#include "core/backend_prober.hpp"

#include <algorithm>
#include <exception>

namespace sandhost::server {
namespace {

constexpr std::chrono::seconds kReportLifetime{5};

}  // namespace

void BackendProber::probe(const std::vector<std::string>& backends,
                          std::function<void(const Reports&)> done) {
  for (const std::string& name : backends) {
    ProbeState& state = probes_[name];
    if (!state.is_running && std::chrono::steady_clock::now() >= state.stale_at) {
      start_probe(name, state);
    }
  }
  pending_.push_back({backends, std::move(done)});
  answer_pending_queries();
}

void BackendProber::start_probe(const std::string& name, ProbeState& state) {
  state.thread = std::async(std::launch::async, [this, name, &state] {
    BackendReport report{.name = name};
    try {
      report = host_.diagnose(name);
    } catch (const std::exception& error) {  // A reload may have removed the backend.
      report.problem = error.what();
    }
    post_([this, report, &state] {
      reports_[report.name] = report;
      state.is_running = false;
      state.stale_at = std::chrono::steady_clock::now() + kReportLifetime;
      answer_pending_queries();
    });
  });
  state.is_running = true;
}

void BackendProber::answer_pending_queries() {
  const auto is_running = [this](const std::string& name) { return probes_[name].is_running; };
  for (PendingQuery& query : std::exchange(pending_, {})) {
    if (std::ranges::any_of(query.backends, is_running)) {
      pending_.push_back(std::move(query));
    } else {
      query.done(reports_);
    }
  }
}

}  // namespace sandhost::server
