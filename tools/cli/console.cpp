#include "console.hpp"

#include <poll.h>
#include <unistd.h>

#include <sandhost/result.hpp>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <climits>
#include <csignal>
#include <mutex>
#include <string>
#include <system_error>
#include <utility>

#include "posix/strings.hpp"
#include "signals.hpp"

namespace sandhost::cli {
namespace {

constexpr int kPollMilliseconds = 100;
constexpr int kStallMilliseconds = 2000;
constexpr size_t kMaxWaitingLogBytes = size_t{1} << 20;

std::atomic<bool> lost_output = false;
// An abandoned stream gets nothing more, so that what it did get has no gap. The index is the fd.
std::array<std::atomic<bool>, STDERR_FILENO + 1> abandoned{};
std::mutex log_mutex;
std::string waiting_log;

bool was_signalled() {
  return stop_signal() != 0 && stop_signal() != SIGPIPE;
}

// Returns false if the stream has been abandoned.
bool wait_until_writable(int fd) {
  pollfd room{fd, POLLOUT, 0};
  for (int stalled = 0; !abandoned.at(fd);) {
    if (::poll(&room, 1, kPollMilliseconds) > 0) return true;
    if (was_signalled()) stalled += kPollMilliseconds;
    if (stalled >= kStallMilliseconds) abandoned.at(fd) = true;
  }
  return false;
}

// A write may block only while a signal can still come and interrupt it. Otherwise it waits in poll
// and writes PIPE_BUF bytes at a time, for which a writable pipe always has room.
bool write_stream(int fd, std::string_view bytes, bool is_interruptible) {
  while (!bytes.empty()) {
    const bool may_block = is_interruptible && !was_signalled();
    if (!may_block && !wait_until_writable(fd)) return false;
    const std::string_view piece = may_block ? bytes : bytes.substr(0, PIPE_BUF);
    const ssize_t count = ::write(fd, piece.data(), piece.size());
    if (count >= 0) {
      bytes.remove_prefix(static_cast<size_t>(count));
    } else if (errno == EAGAIN ? !wait_until_writable(fd) : errno != EINTR) {
      return false;
    }
  }
  return true;
}

std::string message_line(std::string_view message) {
  std::string line = "sandhost: " + std::string(message);
  std::ranges::replace_if(
      line, [](unsigned char c) { return (c < ' ' && c != '\n') || c == 0x7F; }, '?');
  return line + "\n";
}

}  // namespace

bool write_stdout(std::string_view bytes) {
  if (write_stream(STDOUT_FILENO, bytes, true)) return true;
  handle_write_failure(STDOUT_FILENO);
  return false;
}

bool write_stderr(std::string_view bytes) {
  return write_stream(STDERR_FILENO, bytes, true);
}

void handle_write_failure(int fd) {
  if (stop_signal()) return;
  const int number = errno;
  stop_for_broken_stream();
  if (number == EPIPE) return;
  lost_output = true;
  print_message(std::string("cannot write to standard ") +
                (fd == STDOUT_FILENO ? "output: " : "error: ") +
                std::generic_category().message(number));
}

bool output_was_lost() {
  return lost_output;
}

void print_message(std::string_view message) {
  write_stderr(message_line(message));
}

void print_error(const std::exception& error) {
  const auto* own = dynamic_cast<const Error*>(&error);
  if (!own || own->code() != ErrorCode::bad_config) return print_message(error.what());
  for (const std::string& line : split(error.what(), '\n')) print_message(line);
}

void print_log_message(std::string_view message) {
  const std::scoped_lock lock(log_mutex);
  if (waiting_log.size() < kMaxWaitingLogBytes) waiting_log += message_line(message);
  for (pollfd room{STDERR_FILENO, POLLOUT, 0}; !waiting_log.empty() && ::poll(&room, 1, 0) > 0;) {
    write_stream(STDERR_FILENO, std::string_view(waiting_log).substr(0, PIPE_BUF), false);
    waiting_log.erase(0, PIPE_BUF);
  }
}

void flush_log_messages() {
  const std::scoped_lock lock(log_mutex);
  write_stream(STDERR_FILENO, std::exchange(waiting_log, {}), false);
}

}  // namespace sandhost::cli
