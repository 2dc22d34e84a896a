// A raw connection to an engine, for what libcurl cannot carry: upgraded connections and gRPC.
#pragma once

#include <sys/types.h>

#include <span>
#include <string>
#include <string_view>

#include "common/deadline.hpp"
#include "common/net/route.hpp"
#include "posix/fd.hpp"

namespace sandhost::bundled {

// A non-blocking Unix, TCP or TLS connection. Only one thread may use it at a time.
class Socket {
 public:
  // The outcome of an attempt to read or write. If both members are zero, the connection has ended.
  struct IoResult {
    size_t count;
    // The poll events to wait for before trying again.
    short wait_events;
  };

  // Connects along `route`, and completes any TLS handshake. `alpn` is a protocol to ask for, such
  // as "h2". Throws ConnectFailed or Error.
  Socket(const HttpRoute& route, const Deadline& deadline, std::string_view alpn = {});

  // Each of these moves what it can without blocking.
  IoResult try_read(std::span<char> buffer);
  IoResult try_write(std::string_view bytes);
  // Writes all of `bytes`. Returns early if the peer has gone, which the next read reports.
  void write(std::string_view bytes, const Deadline& deadline);
  // Tells the peer that nothing more will be written. Reading still works.
  void end_writing();

  // Returns the fd to poll. The socket still owns it.
  int fd() const { return fd_.get(); }
  // Returns ": REASON" if the connection ended with an error, and an empty string otherwise.
  const std::string& error_suffix() const { return error_suffix_; }

 private:
  void start_tls(const HttpRoute& route, std::string_view alpn, const Deadline& deadline);
  IoResult tls_result(int result);
  IoResult system_call_result(ssize_t result, short events);

  Fd fd_;
  tls::Owned<SSL> tls_{nullptr, nullptr};
  std::string error_suffix_;
};

}  // namespace sandhost::bundled
