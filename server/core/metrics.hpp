// The server's Prometheus metrics. docs/operations.md lists them.
#pragma once

#include <sandhost/host.hpp>

#include <array>
#include <chrono>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <string_view>

namespace sandhost::server {

// Counts events and formats them for Prometheus. Any thread may call it. A client must never be
// able to choose a label's value, because each value adds a series that is kept for ever.
class Metrics {
 public:
  // Counts a finished run or cell, with its times if its code started.
  void count_run(const Result& result);
  // Counts the policy denials that the result of any action lists.
  void count_denials(const Result& result);
  // Counts a refused call. `code` is the protocol's name for the refusal, such as NOT_FOUND.
  void count_refusal(std::string_view code);
  // Counts a run that was answered from its remembered id.
  void count_repeat();
  // Counts an attempt to reload the config.
  void count_reload(bool succeeded);

  // Returns the counts, and gauges made from `load`, in Prometheus's text format.
  std::string report(const Load& load) const;

 private:
  struct Histogram {
    // The buckets' upper bounds, in seconds.
    static constexpr std::array kBounds{0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1,  0.25,
                                        0.5,   1.0,    2.5,   5.0,  10.0,  30.0, 60.0, 300.0};
    void add(std::chrono::duration<double> time);

    // Each bucket counts every sample up to its bound, as Prometheus expects.
    std::array<uint64_t, kBounds.size()> buckets{};
    uint64_t count = 0;
    double sum = 0;
  };
  // The key of a series is its formatted labels, such as backend="a",status="ok".
  using Counters = std::map<std::string, uint64_t>;
  using Histograms = std::map<std::string, Histogram>;

  static void write_histograms(std::string& text, const char* name, const char* help,
                               const Histograms& series);

  mutable std::mutex mutex_;
  Counters runs_;
  Counters denials_;
  Counters refusals_;
  Counters reloads_;
  uint64_t repeats_ = 0;
  Histograms queue_times_;
  Histograms run_times_;
};

}  // namespace sandhost::server
