#pragma once

#include <grpcpp/server.h>

#include "event_loop.hpp"
#include "grpc/health/v1/health.grpc.pb.h"
#include "sandhost/v1/sandhost.grpc.pb.h"
#include "core/settings.hpp"

namespace sandhost::server {

// The gRPC server, with reflection.
class Listener {
 public:
  // It changes the umask for a moment, so make it before the host. Throws Error.
  explicit Listener(const Settings::Fixed& settings);
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener() { stop(); }

  // With the port that was chosen, if it was given as 0.
  const Address& address() const { return address_; }
  v1::Sandhost::AsyncService& methods() { return methods_; }
  grpc::health::v1::Health::AsyncService& health_methods() { return health_methods_; }
  EventLoop& loop() { return *loop_; }

  // Gives the last answers a moment to leave, and ends the loop.
  void stop();

 private:
  Address address_;
  v1::Sandhost::AsyncService methods_;
  grpc::health::v1::Health::AsyncService health_methods_;
  std::unique_ptr<EventLoop> loop_;
  std::unique_ptr<grpc::Server> server_;
  bool is_stopped_ = false;
};

}  // namespace sandhost::server
