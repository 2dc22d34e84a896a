// File descriptors: owning them, making pipes and socket pairs, and reading and writing in full.
// Every fd that is made here is close-on-exec. Failures throw std::system_error.
#pragma once

#include <sandhost/fd.hpp>

#include <cstddef>
#include <string>
#include <string_view>

namespace sandhost::inline posix {

// The one class that owns an fd. It is defined in the plugin API, which installs it for authors.
using plugin::Fd;

// The two ends of a pipe.
struct Pipe {
  Fd read;
  Fd write;
};

// Makes a pipe. `flags` is zero or O_NONBLOCK.
Pipe make_pipe(int flags = 0);

// Two connected Unix sockets. By convention the caller keeps `near` and hands `far` on.
struct SocketPair {
  Fd near;
  Fd far;
};

// Makes a socket pair of `type`, such as SOCK_STREAM or SOCK_SEQPACKET.
SocketPair make_socket_pair(int type);

// Makes a stream socket pair with send buffers that are large enough to carry a guest's stream.
SocketPair make_bulk_socket_pair();

// Sets O_NONBLOCK on `fd`, clears its other status flags, and returns it.
Fd non_blocking(Fd fd);

// Writes all of `bytes` to a blocking fd. `subject` begins the message of the exception.
void write_all(int fd, std::string_view bytes, std::string_view subject);

// Reads a blocking fd until its end, or until `max_bytes` have been read. A signal that interrupts
// the read makes it throw, so that a caller who waits on a terminal or a FIFO can be stopped.
std::string read_up_to(int fd, size_t max_bytes, std::string_view subject);

}  // namespace sandhost::inline posix
