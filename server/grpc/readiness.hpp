#pragma once

#include <list>

#include "call.hpp"
#include "grpc/health/v1/health.pb.h"

namespace sandhost::server {

// Answers grpc.health.v1, on the loop. gRPC's own implementation starts threads that then take part
// in the input and output of every call, and slow it.
class Readiness {
 public:
  using Request = grpc::health::v1::HealthCheckRequest;
  using Response = grpc::health::v1::HealthCheckResponse;
  using Check = UnaryCall<Request, Response>;

  class Watch : public Call {
   public:
    using Call::Call;
    // Once at the start, and once more when the server stops serving.
    void tell(Response::ServingStatus status);

    Request request;
    grpc::ServerAsyncWriter<Response> wire{&context};

   private:
    void finish_with(const v1::Result& /*result*/, void* /*tag*/) override {}
    void finish_with(const grpc::Status& failure, void* tag) override { wire.Finish(failure, tag); }

    Tag told_;
    std::optional<Response::ServingStatus> untold_;
  };

  void check(Check& call) const;
  void watch(const std::shared_ptr<Watch>& call);
  void stop_serving();

 private:
  Response::ServingStatus status_of(const std::string& service) const;

  bool is_serving_ = true;
  std::list<std::shared_ptr<Watch>> watches_;
};

}  // namespace sandhost::server
