#include "runtime/audit_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "base/thread_check.hpp"
#include "posix/portability.hpp"

namespace sandhost::detail {
namespace {

// Code can make denied requests without end, so only this many bytes of their lines wait for room.
constexpr size_t kMaxDeferredBytes = size_t{1} << 20;

// A crash, or another writer on a full disk, can leave a file that ends in the middle of a line.
bool ends_within_a_line(const std::string& file) {
  struct stat status{};
  if (::stat(file.c_str(), &status) < 0 || !S_ISREG(status.st_mode)) return false;
  const Fd reader(::open(file.c_str(), O_RDONLY | O_CLOEXEC));
  char last = 0;
  return ::pread(reader.get(), &last, 1, status.st_size - 1) == 1 && last != '\n';
}

// Cuts off the bytes that were just appended, unless another host has written after them.
bool take_back(int file, off_t bytes) {
  struct stat status{};
  return ::fstat(file, &status) == 0 && ::lseek(file, 0, SEEK_CUR) == status.st_size &&
         ::ftruncate(file, status.st_size - bytes) == 0;
}

}  // namespace

Fd AuditFile::open(const std::string& path) {
  if (path.empty()) return {};
  assert_not_on_loop();
  Fd file(::open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0600));
  if (file) return file;
  throw Error(ErrorCode::bad_config,
              "cannot open the audit_log " + path + ": " + std::generic_category().message(errno));
}

void AuditFile::replace(Fd file, const std::string& path) {
  write_backlog();
  file_ = std::move(file);
  torn_line_ = file_ && ends_within_a_line(path) ? "\n" : "";
  write_backlog();
}

bool AuditFile::append_reserved(const std::string& line, size_t reserved_bytes) {
  reserved_bytes_ -= reserved_bytes;
  if (file_) backlog_ += line;
  return write_backlog();
}

void AuditFile::defer(const std::string& line) {
  if (backlog_.size() < kMaxDeferredBytes) backlog_ += line;
}

std::string AuditFile::describe_failure() const {
  return "the audit log cannot be written: " + std::generic_category().message(error_number_);
}

bool AuditFile::append(const std::string& line, size_t bytes_to_reserve) {
  assert_not_on_loop();
  const bool is_written = write_backlog() &&
                          make_room(line.size() + reserved_bytes_ + bytes_to_reserve) &&
                          write_line(line);
  if (is_written) reserved_bytes_ += bytes_to_reserve;
  if (!is_written && !is_failing_)
    log_(LogLevel::error, "{}; runs, commands and requests are refused", describe_failure());
  if (is_written && is_failing_) log_(LogLevel::warning, "the audit log can be written again");
  is_failing_ = !is_written;
  return is_written;
}

// A pipe, a device and some filesystems cannot reserve space. For those this returns true, and only
// the write itself can fail.
bool AuditFile::make_room(size_t bytes) {
  struct stat status{};
  if (::fstat(file_.get(), &status) < 0 || !S_ISREG(status.st_mode) ||
      reserve_space(file_.get(), status.st_size, bytes))
    return true;
  if (errno != ENOSPC && errno != EDQUOT && errno != EFBIG) return true;
  error_number_ = errno;
  return false;
}

// A line goes out in one write if possible, so that the lines of several hosts do not interleave.
bool AuditFile::write_line(std::string_view line) {
  size_t written = 0;
  while (written < line.size()) {
    const ssize_t count = ::write(file_.get(), line.data() + written, line.size() - written);
    if (count <= 0) break;
    written += static_cast<size_t>(count);
  }
  if (written == line.size()) return true;
  error_number_ = errno;
  if (written == 0 || take_back(file_.get(), static_cast<off_t>(written))) return false;
  // The line has begun, so it counts as written, and its rest goes before any other.
  torn_line_ = line.substr(written);
  return true;
}

bool AuditFile::write_backlog() {
  assert_not_on_loop();
  while (file_ && !(torn_line_.empty() && backlog_.empty())) {
    if (!torn_line_.empty()) {
      const ssize_t count = ::write(file_.get(), torn_line_.data(), torn_line_.size());
      if (count <= 0) {
        error_number_ = errno;
        return false;
      }
      torn_line_.erase(0, static_cast<size_t>(count));
    } else {
      const size_t length = backlog_.find('\n') + 1;
      if (!write_line(std::string_view(backlog_).substr(0, length))) return false;
      backlog_.erase(0, length);
    }
  }
  return true;
}

}  // namespace sandhost::detail
