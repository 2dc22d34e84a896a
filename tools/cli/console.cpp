#include "console.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <sandhost/fd.hpp>
#include <sandhost/result.hpp>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <system_error>
#include <tuple>

namespace sandhost::cli {
namespace {

// NOLINTBEGIN(cppcoreguidelines-avoid-non-const-global-variables): a handler can reach no others
std::atomic<int> stopped_by = 0;
std::atomic<bool> resized = false;
std::atomic<bool> lost_output = false;
std::array<int, 2> alarm_pipe{-1, -1};
// NOLINTEND(cppcoreguidelines-avoid-non-const-global-variables)

extern "C" void on_signal(int number) {
  const int saved = errno;
  if (number == SIGWINCH) {
    resized = true;
  } else if (stopped_by.exchange(number) == SIGINT && number == SIGINT) {
    ::_exit(128 + number);
  }
  std::ignore = ::write(alarm_pipe[1], "!", 1);
  errno = saved;
}

}  // namespace

void catch_signals() {
  if (::pipe2(alarm_pipe.data(), O_CLOEXEC | O_NONBLOCK) < 0) fail_on("make a pipe");
  for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGWINCH}) {
    struct sigaction action{};
    ::sigaction(number, nullptr, &action);
    if (number == SIGHUP && action.sa_handler == SIG_IGN) continue;  // Under nohup.
    action = {};
    action.sa_handler = on_signal;
    ::sigaction(number, &action, nullptr);
  }
  std::ignore = std::signal(SIGPIPE, SIG_IGN);
}

int stop_signal() {
  return stopped_by;
}

bool take_resize() {
  return resized.exchange(false);
}

void wait_for(std::vector<pollfd>& fds, int milliseconds) {
  for (pollfd& each : fds) each.revents = 0;
  fds.push_back({alarm_pipe[0], POLLIN, 0});
  ::poll(fds.data(), fds.size(), milliseconds);
  std::array<char, 64> rung{};
  if (fds.back().revents) std::ignore = ::read(alarm_pipe[0], rung.data(), rung.size());
  fds.pop_back();
}

bool write_all(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(fd, bytes.data(), bytes.size());
    if (count >= 0) {
      bytes.remove_prefix(static_cast<size_t>(count));
    } else if (errno == EAGAIN && !stopped_by) {
      pollfd room{fd, POLLOUT, 0};
      ::poll(&room, 1, 100);
    } else if (errno != EINTR || stopped_by) {
      if (fd == STDOUT_FILENO) note_write_failure(fd);
      return false;
    }
  }
  return true;
}

void note_write_failure(int fd) {
  if (stopped_by) return;
  const int number = errno;
  stopped_by = SIGPIPE;
  if (number != EPIPE) {
    lost_output = true;
    say(std::string("cannot write to standard ") + (fd == STDOUT_FILENO ? "output: " : "error: ") +
        std::generic_category().message(number));
  }
  errno = number;
}

bool output_was_lost() {
  return lost_output;
}

void say(std::string_view message) {
  std::string line = "sandhost: " + std::string(message);
  std::ranges::replace_if(
      line, [](unsigned char c) { return (c < ' ' && c != '\n') || c == 0x7F; }, '?');
  write_all(STDERR_FILENO, line + "\n");
}

std::string read_file(const std::string& path, size_t limit) {
  const plugin::Fd file(path == "-" ? ::dup(STDIN_FILENO)
                                    : ::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status{};
  if (!file || ::fstat(file.get(), &status) < 0) fail_on("read " + path);
  std::string content;
  std::array<char, 65536> piece;
  while (std::max(content.size(), static_cast<size_t>(status.st_size)) <= limit) {
    content.reserve(static_cast<size_t>(status.st_size));
    const ssize_t count = ::read(file.get(), piece.data(), piece.size());
    if (count == 0) return content;
    if (count < 0) fail_on("read " + path);
    content.append(piece.data(), static_cast<size_t>(count));
  }
  throw Error("BadRequest",
              path + " is too large: the limit is " + std::to_string(limit >> 20) + "MiB");
}

void fail_on(const std::string& what) {
  const int number = errno;
  throw Error("IoError", "cannot " + what + ": " + std::generic_category().message(number));
}

}  // namespace sandhost::cli
