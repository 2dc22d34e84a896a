#include "backend_health.hpp"

namespace sandhost::server {
namespace {

constexpr std::chrono::seconds kFreshFor{5};

}  // namespace

void BackendHealth::ask(const std::vector<std::string>& backends,
                        std::function<void(const Reports&)> then) {
  for (const std::string& name : backends) {
    Trial& trial = trials_[name];
    if (!trial.is_running && std::chrono::steady_clock::now() >= trial.stale_at)
      try_backend(name, trial);
  }
  questions_.push_back({backends, std::move(then)});
  answer_questions();
}

void BackendHealth::try_backend(const std::string& name, Trial& trial) {
  trial.thread = std::async(std::launch::async, [this, name, &trial] {
    BackendReport report{.name = name};
    try {
      report = host_.diagnose(name);
    } catch (const std::exception& error) {  // A reload has taken it away.
      report.problem = error.what();
    }
    loop_.post([this, report, &trial] {
      reports_[report.name] = to_message(report);
      trial.is_running = false;
      trial.stale_at = std::chrono::steady_clock::now() + kFreshFor;
      answer_questions();
    });
  });
  trial.is_running = true;
}

void BackendHealth::answer_questions() {
  for (Question& question : std::exchange(questions_, {})) {
    if (std::ranges::any_of(question.backends,
                            [this](const std::string& name) { return trials_[name].is_running; })) {
      questions_.push_back(std::move(question));
    } else {
      question.then(reports_);
    }
  }
}

}  // namespace sandhost::server
