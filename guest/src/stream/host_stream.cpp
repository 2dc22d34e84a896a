#include "stream/host_stream.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <span>

#include "posix/error.hpp"

namespace sandhost::guest {
namespace {

constexpr size_t kIdleBufferBytes = 16384;

// The copy is numbered above the fds that a plugin may pass to the guest.
Fd duplicate_stream(int standard_fd) {
  return non_blocking(Fd(check(::fcntl(standard_fd, F_DUPFD_CLOEXEC, 10), "the host's stream")));
}

}  // namespace

HostStream::HostStream()
    : input_(duplicate_stream(STDIN_FILENO)), output_(duplicate_stream(STDOUT_FILENO)) {
  outgoing_.append(protocol::kGreeting);
}

void HostStream::watch(Poller& poller) const {
  poller.want_read(input_);
  if (!outgoing_.empty()) poller.want_write(output_);
}

bool HostStream::receive(const Poller& poller) {
  if (!poller.ready(input_)) return false;
  const std::span<char> room = incoming_.room_for_frames();
  const ssize_t count = ::read(input_.get(), room.data(), room.size());
  if (count > 0) {
    incoming_.commit(static_cast<size_t>(count));
  } else if (count == 0 || errno != EAGAIN) {
    input_.reset();
  }
  return count > 0;
}

void HostStream::flush() {
  if (outgoing_.empty() || !output_) return;
  const ssize_t count = ::write(output_.get(), outgoing_.bytes().data(), outgoing_.size());
  if (count >= 0) {
    outgoing_.consume(static_cast<size_t>(count));
  } else if (errno != EAGAIN) {
    output_.reset();
  }
}

void HostStream::trim() {
  incoming_.trim(kIdleBufferBytes);
  outgoing_.trim(kIdleBufferBytes);
}

}  // namespace sandhost::guest
