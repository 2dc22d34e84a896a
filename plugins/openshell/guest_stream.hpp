// Uploads the guest to a sandbox over an exec call, and then relays that call to the host's stream.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <thread>
#include <utility>

#include "openshell/gateway_client.hpp"
#include "posix/fd.hpp"

namespace sandhost::bundled::openshell {

// The exec command first prints a line of this marker, the output of `uname -m`, and the path of
// python3 if there is one. It then reads a line with the guest's size, and the guest.
inline constexpr std::string_view kPlatformMarker = "sandhost-platform";
// The exec command prints this once it has read the whole guest.
inline constexpr std::string_view kUploadedMarker = "sandhost-has-come";

// What the exec command has found in the sandbox.
struct SandboxPlatform {
  std::string architecture;
  bool has_python = false;
};

// Returns the guest's executable for a sandbox, or throws Error.
using ChooseGuest = std::function<std::string_view(const SandboxPlatform&)>;

// Owns an exec call, and the thread that relays it.
class GuestStream {
 public:
  GuestStream(GatewayProtocol protocol, std::unique_ptr<GrpcCall> call)
      : protocol_(protocol), call_(std::move(call)) {}
  GuestStream(const GuestStream&) = delete;
  GuestStream& operator=(const GuestStream&) = delete;
  // Closes both sides, and waits for the thread.
  ~GuestStream();

  // Uploads the guest that `choose` returns, and waits for kUploadedMarker. If the command ends
  // first, throws an Error that quotes its output. Call it only before start().
  void upload(const GatewayClient& gateway, const ChooseGuest& choose, const Deadline& deadline);
  // Starts the thread, and returns the host's end of the stream. Call it only once.
  Fd start();
  // Ends the host's stream. Any thread may call this once start() has returned.
  void end() const;

 private:
  // Sends `input` while it waits for the command to print `marker`. Returns the output before the
  // marker, and leaves what follows it in `for_host_`.
  std::string exchange(const GatewayClient& gateway, std::string_view input,
                       std::string_view marker, const Deadline& deadline);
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
