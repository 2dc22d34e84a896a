#include "core/metrics.hpp"

#include <fmt/core.h>

#include <sandhost/text.hpp>

namespace sandhost::server {
namespace {

std::string label(std::string_view name, std::string_view value) {
  std::string text = std::string(name) + "=\"";
  for (const char c : to_utf8(std::string(value))) {
    if (c == '\\' || c == '"' || c == '\n') text += '\\';
    text += c == '\n' ? 'n' : c;
  }
  return text + '"';
}

void write_header(std::string& text, const char* name, const char* type, const char* help) {
  text += fmt::format("# HELP sandhost_{0} {2}\n# TYPE sandhost_{0} {1}\n", name, type, help);
}

// Writes a counter if the name ends in _total, as Prometheus's convention has it, or else a gauge.
void write_values(std::string& text, const char* name, const char* help,
                  const std::map<std::string, uint64_t>& series) {
  write_header(text, name, std::string_view(name).ends_with("_total") ? "counter" : "gauge", help);
  for (const auto& [labels, value] : series) {
    text +=
        fmt::format("sandhost_{}{} {}\n", name, labels.empty() ? "" : "{" + labels + "}", value);
  }
}

}  // namespace

void Metrics::Histogram::add(std::chrono::duration<double> time) {
  for (size_t i = 0; i < kBounds.size(); ++i) {
    if (time.count() <= kBounds.at(i)) ++buckets.at(i);
  }
  ++count;
  sum += time.count();
}

void Metrics::count_run(const Result& result) {
  const std::string backend = label("backend", result.backend);
  const std::scoped_lock lock(mutex_);
  ++runs_[backend + "," + label("status", to_string(result.status))];
  if (result.attempts == 0) return;
  queue_times_[backend].add(result.timing.queued);
  run_times_[backend].add(result.duration - result.timing.queued);
}

void Metrics::count_denials(const Result& result) {
  if (result.denials.empty()) return;
  const std::scoped_lock lock(mutex_);
  denials_[label("backend", result.backend)] += result.denials.size();
}

void Metrics::count_refusal(std::string_view code) {
  const std::scoped_lock lock(mutex_);
  ++refusals_[label("code", code)];
}

void Metrics::count_repeat() {
  const std::scoped_lock lock(mutex_);
  ++repeats_;
}

void Metrics::count_reload(bool succeeded) {
  const std::scoped_lock lock(mutex_);
  ++reloads_[label("outcome", succeeded ? "ok" : "failed")];
}

void Metrics::write_histograms(std::string& text, const char* name, const char* help,
                               const Histograms& series) {
  write_header(text, name, "histogram", help);
  for (const auto& [labels, each] : series) {
    for (size_t i = 0; i < each.buckets.size(); ++i) {
      text += fmt::format("sandhost_{}_bucket{{{},le=\"{}\"}} {}\n", name, labels,
                          Histogram::kBounds.at(i), each.buckets.at(i));
    }
    text += fmt::format(
        "sandhost_{0}_bucket{{{1},le=\"+Inf\"}} {2}\nsandhost_{0}_sum{{{1}}} {3}\n"
        "sandhost_{0}_count{{{1}}} {2}\n",
        name, labels, each.count, each.sum);
  }
}

std::string Metrics::report(const Load& load) const {
  Counters ready;
  Counters sizes;
  for (const PoolLevel& pool : load.pools) {
    ready[label("backend", pool.backend)] = pool.ready;
    sizes[label("backend", pool.backend)] = pool.size;
  }
  std::string text;
  write_values(text, "running", "Runs that have left the queue.", {{"", load.running}});
  write_values(text, "queued", "Runs in the queue.", {{"", load.queued}});
  write_values(text, "sessions", "Sessions that are awake.", {{"", load.sessions}});
  write_values(text, "durable_sessions", "Sessions that are awake and durable.",
               {{"", load.durable_sessions}});
  write_values(text, "sleeping_sessions", "Sessions that are asleep and not durable.",
               {{"", load.sleeping_sessions}});
  write_values(text, "pool_ready", "Sandboxes that are ready.", ready);
  write_values(text, "pool_size", "Sandboxes that the pool should have.", sizes);
  const std::scoped_lock lock(mutex_);
  write_values(text, "runs_total", "Runs that have ended.", runs_);
  write_histograms(text, "queue_seconds", "How long runs waited for their turn.", queue_times_);
  write_histograms(text, "run_seconds", "How long runs took after that.", run_times_);
  write_values(text, "denials_total", "Denials that results listed.", denials_);
  write_values(text, "refusals_total", "Calls that ended in a gRPC error.", refusals_);
  write_values(text, "repeats_total", "Runs that were answered by their id.", {{"", repeats_}});
  write_values(text, "reloads_total", "Reloads of the config.", reloads_);
  return text;
}

}  // namespace sandhost::server
