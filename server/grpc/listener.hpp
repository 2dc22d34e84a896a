// Sets up the gRPC library's server: its socket, TLS, limits and reflection.
#pragma once

#include <grpcpp/server.h>

#include <memory>

#include "core/address.hpp"
#include "core/settings.hpp"
#include "grpc/completion_loop.hpp"
#include "grpc/health/v1/health.grpc.pb.h"
#include "sandhost/v1/sandhost.grpc.pb.h"

namespace sandhost::server {

// The generated service, with gRPC's functions that await a call by its method's index made public.
// They let one loop over the proto's descriptor serve every action, and answer with bytes.
class SandhostMethods : public v1::Sandhost::AsyncService {
 public:
  using grpc::Service::RequestAsyncBidiStreaming;
  using grpc::Service::RequestAsyncServerStreaming;
  using grpc::Service::RequestAsyncUnary;
};

// Owns the grpc::Server and its loop. Calls wait until the loop is started.
class GrpcListener {
 public:
  // Starts listening, or throws Error. The constructor changes the process's umask for a moment, so
  // no other thread may be making files.
  explicit GrpcListener(const ListenerSettings& settings);
  GrpcListener(const GrpcListener&) = delete;
  GrpcListener& operator=(const GrpcListener&) = delete;
  ~GrpcListener() { stop(); }

  // Returns the address, with the port that the kernel chose if port 0 was asked for.
  const SocketAddress& address() const { return address_; }
  SandhostMethods& methods() { return methods_; }
  grpc::health::v1::Health::AsyncService& health_methods() { return health_methods_; }
  CompletionLoop& loop() { return *loop_; }

  // Stops listening, gives the last responses two seconds to leave, and stops the loop.
  void stop();

 private:
  SocketAddress address_;
  SandhostMethods methods_;
  grpc::health::v1::Health::AsyncService health_methods_;
  std::unique_ptr<CompletionLoop> loop_;
  std::unique_ptr<grpc::Server> server_;
  bool is_stopped_ = false;
};

}  // namespace sandhost::server
