// The interface that the proxy's sockets, guest channels and TLS layers have in common.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>

namespace sandhost::detail {

// A two-way stream of bytes. No method blocks, and each throws std::runtime_error on a failure.
class ByteStream {
 public:
  virtual ~ByteStream() = default;

  // Reads into `buffer`, and returns the count. Zero means that no bytes are ready, or that the
  // stream has ended if has_ended() is true.
  virtual size_t read(std::span<char> buffer) = 0;

  // Returns how many of `bytes` the stream took. Zero means that it has no room, and the caller
  // must offer the same bytes again later.
  virtual size_t write(std::string_view bytes) = 0;

  // Tells the peer that nothing more will be written. Reading can continue.
  virtual void end_writing() = 0;

  // Returns whether the peer has stopped sending, and all that it sent has been read.
  virtual bool has_ended() const = 0;
};

}  // namespace sandhost::detail
