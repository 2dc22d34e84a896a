// Accepts the calls of every method, authenticates them, and hands each to the code that answers
// it.
#pragma once

#include <google/protobuf/descriptor.h>

#include <sandhost/host.hpp>

#include <functional>
#include <memory>
#include <string_view>

#include "core/backend_prober.hpp"
#include "core/metrics.hpp"
#include "grpc/action_runner.hpp"
#include "grpc/health_service.hpp"
#include "grpc/listener.hpp"
#include "grpc/rpc.hpp"

namespace sandhost::server {

// Serves the methods that the proto's descriptor lists. Operate can start any member of
// Start.action, and a method whose request is such a member starts that action. A new action
// therefore needs no change here, with or without a method of its own.
class RpcRouter {
 public:
  // Begins to await calls. Construct the router before the listener's loop starts, and destroy it
  // after the loop has stopped. All the arguments must outlive it.
  RpcRouter(const Host& host, GrpcListener& listener, Metrics& metrics, ActionRunner& runner,
            HealthService& health);

 private:
  using ListBackendsRpc = UnaryRpc<v1::ListBackendsRequest, v1::ListBackendsResponse>;

  // Awaits the calls of one method, one after another, until the server has stopped. `await` asks
  // gRPC to fill in a new RpcType, and `handle` is called with each call that arrives.
  template <class RpcType, class Await, class Handle>
  void accept_calls(std::string_view method, Await await, Handle handle);
  // Runs `work` unless the call is over, and refuses the call if `work` throws.
  void run_or_refuse(const RpcPtr& rpc, const std::function<void()>& work);
  // Authenticates the call, takes its ids, and counts it against its client's quota. Throws Error.
  void admit(Rpc& rpc, const v1::Start& request = v1::Start::default_instance());

  void serve_health();
  void serve_action(const google::protobuf::MethodDescriptor& method);
  void serve_operate(int method_index);
  void serve_cancel();
  void serve_describe_server();
  void serve_list_backends();
  void list_backends(const std::shared_ptr<ListBackendsRpc>& rpc);

  const Host& host_;
  GrpcListener& listener_;
  Metrics& metrics_;
  ActionRunner& runner_;
  HealthService& health_;
  BackendProber prober_;
};

}  // namespace sandhost::server
