// The standard health service, grpc.health.v1.
#pragma once

#include <grpcpp/support/async_stream.h>

#include <list>
#include <memory>
#include <optional>
#include <string>

#include "grpc/completion_loop.hpp"
#include "grpc/health/v1/health.pb.h"
#include "grpc/rpc.hpp"

namespace sandhost::server {

// Answers health checks on the loop. gRPC's own implementation is not used, because it starts
// threads that then take part in the input and output of every call, and slow it down.
class HealthService {
 public:
  using Request = grpc::health::v1::HealthCheckRequest;
  using Response = grpc::health::v1::HealthCheckResponse;
  using CheckRpc = UnaryRpc<Request, Response>;

  // A call of Watch, which gets the status at its start and again when the status changes.
  class WatchRpc : public Rpc {
   public:
    using Rpc::Rpc;

    // Sends `status`, after any earlier one that is still being sent.
    void send_status(Response::ServingStatus status);

    Request request;
    grpc::ServerAsyncWriter<Response> stream{&context};

   private:
    void finish_with(const grpc::Slice& /*result*/, void* /*tag*/) override {}
    void finish_with(const grpc::Status& failure, void* tag) override {
      stream.Finish(failure, tag);
    }

    CompletionTag status_tag_;
    std::optional<Response::ServingStatus> next_status_;
  };

  // Answers a call of Check.
  void check(CheckRpc& rpc) const;
  // Sends the present status, and keeps the call until its client goes.
  void watch(const std::shared_ptr<WatchRpc>& rpc);
  // Changes the status to NOT_SERVING for good, and tells the watchers.
  void stop_serving();

 private:
  Response::ServingStatus status_of(const std::string& service) const;

  bool is_serving_ = true;
  std::list<std::shared_ptr<WatchRpc>> watches_;
};

}  // namespace sandhost::server
