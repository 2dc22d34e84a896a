// Reads JSON Lines from an fd that the caller polls.
#pragma once

#include <cstddef>
#include <optional>
#include <string>

namespace sandhost::cli {

// Splits what an fd gives into lines, in bounded memory. Blank lines and a byte order mark are
// skipped.
class LineReader {
 public:
  struct Line {
    // The first line is number 1, and blank lines are counted.
    size_t number;
    // The line without its newline. It is empty if the line is too long.
    std::string text;
    // True if the line was longer than kMaxJsonBytes.
    bool too_long = false;
  };

  // The caller owns `fd`, and must keep it open.
  explicit LineReader(int fd) : fd_(fd) {}

  // Reads from the fd once. Call it when next() has nothing and the fd is readable. Throws
  // std::system_error.
  void fill();
  // Returns the next whole line that has been read, if there is one.
  std::optional<Line> next();
  // Returns whether the input has ended and every line has been returned.
  bool at_end() const { return ended_ && start_ == buffer_.size(); }
  // Returns how many bytes of the input next() has gone through.
  size_t bytes_consumed() const { return bytes_read_ - (buffer_.size() - start_); }

 private:
  int fd_;
  std::string buffer_;
  // The offsets in `buffer_` of the next line, and of the first byte not searched for a newline.
  size_t start_ = 0;
  size_t searched_ = 0;
  size_t bytes_read_ = 0;
  size_t number_ = 0;
  // True while the rest of a line that is too long is being discarded.
  bool is_skipping_ = false;
  bool ended_ = false;
};

}  // namespace sandhost::cli
