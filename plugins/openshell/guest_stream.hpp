// Brings the guest into a sandbox, and joins its exec stream to the one that the host is given.
#pragma once

#include <thread>

#include "openshell/gateway.hpp"

namespace sandhost::bundled::openshell {

// What the command prints once it has read the whole guest.
inline constexpr std::string_view kGuestHasCome = "sandhost-has-come";

// Letting go of it closes both sides.
class GuestStream {
 public:
  // Sends `guest` as the command's first input. Throws Error with what it printed, if it ends.
  GuestStream(const Gateway& gateway, std::unique_ptr<Call> call, std::string_view guest,
              const Deadline& deadline);
  GuestStream(const GuestStream&) = delete;
  GuestStream& operator=(const GuestStream&) = delete;
  ~GuestStream();

  // Starts to relay, and returns the host's end.
  Fd start();

 private:
  void send(std::string_view input);
  // Each returns whether there may be more.
  bool take_event();
  bool step();

  const Protocol protocol_;
  std::unique_ptr<Call> call_;
  Fd host_;
  std::string for_host_;
  bool has_spoken_ = false;
  bool has_exited_ = false;
  std::thread thread_;
};

}  // namespace sandhost::bundled::openshell
