// Carries out ForwardPort.
#pragma once

#include <memory>

#include "runtime/runtime.hpp"
#include "sandbox/running_sandbox.hpp"

namespace sandhost::detail {

struct ForwardedPort;

// Listens on this machine's loopback, and joins each connection from the host's own user to a port
// in a sandbox. Use it only on the loop. Destroying it stops the listening, and connections that
// are open go on until the sandbox's link closes.
class PortForwarder {
 public:
  // Throws std::system_error if it cannot listen.
  PortForwarder(Runtime& runtime, std::shared_ptr<RunningSandbox> sandbox, uint16_t inner_port);

  // Returns the port on 127.0.0.1.
  uint16_t port() const;

 private:
  void accept();

  Fd listener_;
  std::shared_ptr<ForwardedPort> shared_;
  FdWatcher watch_;
  Timer retry_;
};

}  // namespace sandhost::detail
