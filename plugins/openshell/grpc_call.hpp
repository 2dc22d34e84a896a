// A minimal gRPC client on nghttp2. The gRPC library is not used, because its threads and globals
// would outlive a host, and would clash with an embedder's own copy.
#pragma once

#include <poll.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "common/net/http.hpp"
#include "common/net/socket.hpp"

struct nghttp2_session;

namespace sandhost::bundled::openshell {

// The status codes that the plugin treats specially. A status may hold any other number too.
enum class GrpcCode : uint8_t {
  ok = 0,
  invalid_argument = 3,
  not_found = 5,
  already_exists = 6,
  permission_denied = 7,
  resource_exhausted = 8,
  failed_precondition = 9,
  unimplemented = 12,
  unavailable = 14,
  unauthenticated = 16
};

// How a call ended. A failure of the connection has the code `unavailable`.
struct GrpcStatus {
  GrpcCode code = GrpcCode::unavailable;
  std::string message;
};

// One call, unary or streaming, on a connection of its own. No method blocks, and only one thread
// may use a call at a time.
class GrpcCall {
 public:
  // Takes ownership of `socket`, and queues the headers of a call to the method at `path`. Throws
  // Error if a value in `metadata` holds a line break.
  GrpcCall(Socket socket, const HttpAddress& address, const std::string& path,
           const Headers& metadata);
  GrpcCall(const GrpcCall&) = delete;
  GrpcCall& operator=(const GrpcCall&) = delete;

  // Queues an encoded message, which advance() sends.
  void send(std::string_view message);
  // Says that no message follows those that are queued.
  void end_sending();
  // Returns the number of queued bytes, by which a caller limits how far it runs ahead.
  size_t unsent() const { return outgoing_.size(); }

  // Reads and writes what it can, and returns what to poll for before the next call. Reading pauses
  // while a whole message waits to be taken.
  pollfd advance();
  // Returns the next message, if all of it has arrived.
  std::optional<std::string> take_message();
  // Returns the status once the call has ended. Messages may still be waiting then.
  const std::optional<GrpcStatus>& status() const { return status_; }

 private:
  struct Callbacks;
  // flush() writes and fill() reads. Each returns the poll events that it is waiting for.
  short flush();
  short fill();
  // Returns the size of the next message with its prefix, or zero if part of it has yet to arrive.
  size_t next_message_bytes();
  void close_stream(uint32_t error);
  void fail(const std::string& why);

  Socket socket_;
  std::unique_ptr<nghttp2_session, void (*)(nghttp2_session*)> session_;
  int32_t stream_ = 0;
  // Messages wait in `outgoing_` for nghttp2, and its frames wait in `frames_` for the socket.
  std::string outgoing_;
  std::string frames_;
  bool has_ended_sending_ = false;
  std::string incoming_;
  Headers headers_;
  std::optional<GrpcStatus> status_;
};

}  // namespace sandhost::bundled::openshell
