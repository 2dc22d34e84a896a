#pragma once

#include "backend/sandbox.hpp"
#include "runtime/runtime.hpp"

namespace sandhost::detail {

// Listens on this machine's loopback, and joins each connection of the host's own user to a port in
// a sandbox.
class Forwarder {
 public:
  Forwarder(Runtime& runtime, std::shared_ptr<Sandbox> sandbox, uint16_t inner_port);
  uint16_t port() const { return port_; }

 private:
  void accept();
  void refuse(Fd socket);

  Runtime& runtime_;
  std::shared_ptr<Sandbox> sandbox_;
  uint16_t inner_port_;
  uint16_t port_ = 0;
  bool has_refused_ = false;
  Fd listener_;
  FdWatcher watch_;
  Timer retry_;
  // Each connection holds a copy.
  std::shared_ptr<void> connection_token_ = std::make_shared<char>();
};

}  // namespace sandhost::detail
