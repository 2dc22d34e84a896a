#include "line_reader.hpp"

#include <unistd.h>

#include <sandhost/text.hpp>

#include <array>
#include <cerrno>
#include <string_view>
#include <utility>

#include "posix/error.hpp"

namespace sandhost::cli {

void LineReader::fill() {
  buffer_.erase(0, start_);
  searched_ -= std::exchange(start_, 0);
  // The memory that one very long line took is given back.
  if (buffer_.size() < buffer_.capacity() / 16 && buffer_.capacity() > (1U << 20)) {
    buffer_.shrink_to_fit();
  }
  std::array<char, 65536> piece;
  const ssize_t count = ::read(fd_, piece.data(), piece.size());
  if (count < 0 && (errno == EINTR || errno == EAGAIN)) return;
  if (count < 0) fail("cannot read the input");
  buffer_.append(piece.data(), static_cast<size_t>(count));
  bytes_read_ += static_cast<size_t>(count);
  ended_ = count == 0;
  if (ended_ && !buffer_.empty()) buffer_ += '\n';
}

std::optional<LineReader::Line> LineReader::next() {
  for (size_t end = 0; (end = buffer_.find('\n', searched_)) != std::string::npos;) {
    std::string_view text = std::string_view(buffer_).substr(start_, end - start_);
    start_ = searched_ = end + 1;
    if (std::exchange(is_skipping_, false)) continue;
    if (++number_ == 1 && text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
    if (text.size() > kMaxJsonBytes) return Line{number_, {}, true};
    if (text.find_first_not_of(" \t\r") != std::string::npos) {
      return Line{number_, std::string(text)};
    }
  }
  // A line that has outgrown the limit is reported once, and then discarded as it arrives.
  searched_ = buffer_.size();
  if (!is_skipping_ && searched_ - start_ <= kMaxJsonBytes) return std::nullopt;
  start_ = searched_;
  if (std::exchange(is_skipping_, true)) return std::nullopt;
  return Line{++number_, {}, true};
}

}  // namespace sandhost::cli
