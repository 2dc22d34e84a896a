// A relay joins the stream that the host is given to the standard input and output of a process in
// an engine. This header is what the owner of a relay sees. The engine's framing is supplied by a
// subclass of Pump, in pump.hpp.
#pragma once

#include <future>
#include <memory>

#include "common/deadline.hpp"
#include "posix/fd.hpp"

namespace sandhost::bundled {

class Pump;
class RelayLoop;

// Starts a thread that can run all of a backend's relays. The relays must not outlive the loop.
std::shared_ptr<RelayLoop> start_relay_loop();

// The owner's handle on a running relay. Any thread may use it.
class Relay {
 public:
  explicit Relay(std::shared_ptr<Pump> pump);
  Relay(const Relay&) = delete;
  Relay& operator=(const Relay&) = delete;
  // Asks the loop to close both sides, and does not wait for that.
  ~Relay();

  // Returns false once the engine's side has ended.
  bool is_open() const;
  // Waits for up to `at_most`, and returns whether the engine reported that the process exited.
  bool await_exit(Clock::duration at_most) const;

 private:
  std::shared_ptr<Pump> pump_;
  std::shared_future<bool> exited_;
};

// A relay, and the end of its stream that goes to the host.
struct RelayedStream {
  std::unique_ptr<Relay> relay;
  Fd stream;
};

}  // namespace sandhost::bundled
