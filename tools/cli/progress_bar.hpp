// The progress bar of `sandhost batch`.
#pragma once

#include <chrono>
#include <cstddef>

namespace sandhost::cli {

// Shows how far a batch has got, on standard error, if that is a terminal.
class ProgressBar {
 public:
  // `total_bytes` is the size of the input. If it is zero, only the counts of results are shown.
  explicit ProgressBar(size_t total_bytes);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  // Draws the final state, and ends the line.
  ~ProgressBar();

  // Counts one result, whose request ended `bytes_so_far` bytes into the input.
  void count(bool ok, size_t bytes_so_far);
  // Erases the bar if standard output is a terminal too. Call it before printing a result.
  void erase() const;

 private:
  void draw();

  bool is_shown_;
  bool shares_screen_;
  size_t total_bytes_;
  size_t bytes_ = 0;
  size_t ok_ = 0;
  size_t not_ok_ = 0;
  std::chrono::steady_clock::time_point drawn_at_;
};

}  // namespace sandhost::cli
