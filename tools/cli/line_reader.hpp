#pragma once

#include <optional>
#include <string>

namespace sandhost::cli {

// Splits what an fd gives into lines, in bounded memory. Blank lines and a BOM are skipped.
class LineReader {
 public:
  struct Line {
    size_t number;
    std::string text;
    // It was longer than kMaxJsonBytes, and `text` is empty.
    bool too_long = false;
  };

  explicit LineReader(int fd) : fd_(fd) {}

  // One read(). Call it when `next` has nothing and the fd is readable.
  void fill();
  std::optional<Line> next();
  bool at_end() const { return ended_ && start_ == buffer_.size(); }
  size_t bytes_taken() const { return bytes_read_ - (buffer_.size() - start_); }

 private:
  int fd_;
  std::string buffer_;
  size_t start_ = 0;
  size_t searched_ = 0;
  size_t bytes_read_ = 0;
  size_t number_ = 0;
  bool is_skipping_ = false;
  bool ended_ = false;
};

}  // namespace sandhost::cli
