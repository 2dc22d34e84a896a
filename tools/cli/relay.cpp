#include "relay.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <optional>
#include <utility>
#include <vector>

#include "console.hpp"
#include "signals.hpp"

namespace sandhost::cli {
namespace {

using Event = Operation::Event;

// Reads standard input once. Returns false when it has ended, or the operation wants no more.
bool pass_some_input(Operation& operation) {
  std::array<char, 65536> piece;
  const ssize_t count = ::read(STDIN_FILENO, piece.data(), piece.size());
  if (count < 0 && (errno == EINTR || errno == EAGAIN)) return true;
  if (count > 0) return operation.write({piece.data(), static_cast<size_t>(count)});
  operation.close_input();
  return false;
}

}  // namespace

bool may_read_stdin() {
  const pid_t foreground = ::tcgetpgrp(STDIN_FILENO);
  return foreground < 0 || foreground == ::getpgrp();
}

TerminalSize terminal_size() {
  winsize size{};
  ::ioctl(STDIN_FILENO, TIOCGWINSZ, &size);
  return size.ws_col && size.ws_row ? TerminalSize{size.ws_col, size.ws_row} : TerminalSize{};
}

void relay(Operation& operation, bool pass_input) {
  // Nothing more goes to a stream that has failed, so that what it did get has no gap.
  std::array<bool, STDERR_FILENO + 1> broken{};
  for (;;) {
    if (stop_signal()) operation.cancel();
    if (take_resize()) operation.resize(terminal_size());
    // Standard input is polled only while the operation has room for it.
    const int input = !pass_input ? -1
                      : operation.wait_for(Event::writable, Duration(0))
                          ? STDIN_FILENO
                          : operation.event_fd(Event::writable);
    std::vector<pollfd> fds{{operation.event_fd(Event::readable), POLLIN, 0}, {input, POLLIN, 0}};
    poll_or_signal(fds);
    if (fds[0].revents) {
      const std::optional<Chunk> chunk = operation.read();
      if (!chunk) return;
      const int fd = chunk->stream == Chunk::Stream::out ? STDOUT_FILENO : STDERR_FILENO;
      bool& is_broken = broken.at(fd);
      if (!is_broken && !(fd == STDOUT_FILENO ? write_stdout : write_stderr)(chunk->data)) {
        is_broken = true;
        handle_write_failure(fd);
      }
    }
    if (fds[1].revents && input == STDIN_FILENO) pass_input = pass_some_input(operation);
  }
}

Result open_until_signal(const Host& host, OpenSession options) {
  Operation opening = host.start(std::move(options));
  relay(opening, false);
  return std::move(opening).wait();
}

}  // namespace sandhost::cli
