#include "progress_bar.hpp"

#include <unistd.h>

#include <algorithm>
#include <string>

#include "console.hpp"

namespace sandhost::cli {
namespace {

constexpr const char* kEraseLine = "\r\033[K";
constexpr std::chrono::milliseconds kRedrawInterval{100};
constexpr size_t kBarWidth = 30;

}  // namespace

ProgressBar::ProgressBar(size_t total_bytes)
    : is_shown_(::isatty(STDERR_FILENO)),
      shares_screen_(is_shown_ && ::isatty(STDOUT_FILENO)),
      total_bytes_(total_bytes) {}

ProgressBar::~ProgressBar() {
  draw();
  if (is_shown_) write_stderr("\n");
}

void ProgressBar::count(bool ok, size_t bytes_so_far) {
  ++(ok ? ok_ : not_ok_);
  bytes_ = bytes_so_far;
  if (shares_screen_ || std::chrono::steady_clock::now() - drawn_at_ > kRedrawInterval) draw();
}

void ProgressBar::erase() const {
  if (shares_screen_) write_stderr(kEraseLine);
}

void ProgressBar::draw() {
  if (!is_shown_) return;
  std::string line = kEraseLine;
  if (total_bytes_ > 0) {
    const size_t percent = std::min<size_t>(100, 100 * bytes_ / total_bytes_);
    const size_t filled = percent * kBarWidth / 100;
    line += "[" + std::string(filled, '#') + std::string(kBarWidth - filled, '.') + "] " +
            std::to_string(percent) + "%  ";
  }
  write_stderr(line + std::to_string(ok_) + " ok, " + std::to_string(not_ok_) + " not ok");
  drawn_at_ = std::chrono::steady_clock::now();
}

}  // namespace sandhost::cli
