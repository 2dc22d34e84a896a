// Uploads the guest to a sandbox over an exec call, and then relays that call to the host's stream.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <thread>

#include "openshell/gateway_client.hpp"
#include "posix/fd.hpp"

namespace sandhost::bundled::openshell {

// The exec command prints this once it has read the whole guest.
inline constexpr std::string_view kUploadedMarker = "sandhost-has-come";

// Owns an exec call, and the thread that relays it.
class GuestStream {
 public:
  // Sends `guest` as the command's first input, and waits for kUploadedMarker. If the command ends
  // first, throws an Error that quotes its output.
  GuestStream(const GatewayClient& gateway, std::unique_ptr<GrpcCall> call, std::string_view guest,
              const Deadline& deadline);
  GuestStream(const GuestStream&) = delete;
  GuestStream& operator=(const GuestStream&) = delete;
  // Closes both sides, and waits for the thread.
  ~GuestStream();

  // Starts the thread, and returns the host's end of the stream. Call it only once.
  Fd start();

 private:
  void send(std::string_view input);
  // Handles one event from the gateway. Returns false if none has arrived.
  bool take_event();
  // Moves data in both directions, or waits until it can. Returns false once either side has ended.
  bool step();

  const GatewayProtocol protocol_;
  std::unique_ptr<GrpcCall> call_;
  Fd host_;
  std::string for_host_;
  bool has_standard_output_ = false;
  bool has_exited_ = false;
  std::thread thread_;
};

}  // namespace sandhost::bundled::openshell
