#pragma once

#include <sandhost/host.hpp>

#include <array>
#include <mutex>

namespace sandhost::server {

// What Prometheus is told. Thread-safe. No label's value is a client's choice.
class Metrics {
 public:
  void count_run(const Result& result);
  void count_denials(const Result& result);
  void count_refusal(const std::string& code);
  void count_repeat();
  void count_reload(bool succeeded);

  // In the text format.
  std::string report(const Load& load) const;

 private:
  struct Histogram {
    static constexpr std::array kBounds{0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1,  0.25,
                                        0.5,   1.0,    2.5,   5.0,  10.0,  30.0, 60.0, 300.0};
    void add(std::chrono::duration<double> time);

    std::array<uint64_t, kBounds.size()> at_most{};
    uint64_t count = 0;
    double sum = 0;
  };
  // By their labels, as written.
  using Counters = std::map<std::string, uint64_t>;
  using Histograms = std::map<std::string, Histogram>;

  static void write(std::string& text, const char* name, const char* help,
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
