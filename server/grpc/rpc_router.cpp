#include "grpc/rpc_router.hpp"

#include <algorithm>
#include <exception>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "core/log.hpp"
#include "grpc/messages.hpp"

namespace sandhost::server {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::MethodDescriptor;

// Returns the member of Start.action that has the type of the method's request.
const FieldDescriptor* action_field_of(const MethodDescriptor& method) {
  const auto* actions = v1::Start::descriptor()->FindOneofByName("action");
  const auto* response =
      method.server_streaming() ? v1::Event::descriptor() : v1::Result::descriptor();
  if (!method.client_streaming() && method.output_type() == response) {
    for (int i = 0; i < actions->field_count(); ++i) {
      if (actions->field(i)->message_type() == method.input_type()) return actions->field(i);
    }
  }
  throw std::logic_error("the method " + std::string(method.name()) +
                         " must take a member of Start.action and return Result or stream Event, "
                         "or have a handler of its own in RpcRouter");
}

}  // namespace

template <class RpcType, class Await, class Handle>
void RpcRouter::accept_calls(std::string_view method, Await await, Handle handle) {
  const auto rpc = std::make_shared<RpcType>(method);
  void* tag = rpc->arrival_tag.arm([this, rpc, await, handle](bool ok) {
    if (!ok) return;
    rpc->begin();
    run_or_refuse(rpc, [&] { handle(rpc); });
    if (runner_.phase() != ServerPhase::stopped) accept_calls<RpcType>(rpc->method, await, handle);
  });
  await(*rpc, listener_.loop().queue(), tag);
}

RpcRouter::RpcRouter(const Host& host, GrpcListener& listener, Metrics& metrics,
                     ActionRunner& runner, HealthService& health)
    : host_(host),
      listener_(listener),
      metrics_(metrics),
      runner_(runner),
      health_(health),
      prober_(host, [&loop = listener.loop()](auto work) { loop.post(std::move(work)); }) {
  serve_health();
  const auto* service = v1::Start::descriptor()->file()->FindServiceByName("Sandhost");
  for (int i = 0; i < service->method_count(); ++i) {
    const MethodDescriptor& method = *service->method(i);
    if (method.name() == "Operate") {
      serve_operate(i);
    } else if (method.name() == "Cancel") {
      serve_cancel();
    } else if (method.name() == "ListBackends") {
      serve_list_backends();
    } else if (method.name() == "DescribeServer") {
      serve_describe_server();
    } else {
      serve_action(method);
    }
  }
}

void RpcRouter::run_or_refuse(const RpcPtr& rpc, const std::function<void()>& work) {
  const auto refuse = [&](const Error& error) {
    rpc->refuse(error);
    metrics_.count_refusal(grpc_status_name(error));
    log_call("refused", rpc->id, rpc->trace_id,
             {{"client", rpc->client ? LogFields(rpc->client->name) : LogFields()},
              {"method", rpc->method},
              {"peer", rpc->context.peer()},
              {"error", error.name()}});
  };
  try {
    if (!rpc->is_over()) work();
  } catch (const Error& error) {
    refuse(error);
  } catch (const std::exception& error) {
    refuse(Error(ErrorCode::host_error, error.what(), Status::unavailable));
  }
}

// A caller that is not known gets no text of its own into the log.
void RpcRouter::admit(Rpc& rpc, const v1::Start& request) {
  rpc.client = rpc.authenticate(runner_.settings());
  rpc.adopt_ids(request);
  runner_.take_quota_slot(rpc);
}

// Health checks need no credentials, and count against no quota.
void RpcRouter::serve_health() {
  auto& methods = listener_.health_methods();
  accept_calls<HealthService::CheckRpc>(
      "Check",
      [&methods](auto& rpc, auto* queue, void* tag) {
        methods.RequestCheck(&rpc.context, &rpc.request, &rpc.stream, queue, queue, tag);
      },
      [this](const auto& rpc) { health_.check(*rpc); });
  accept_calls<HealthService::WatchRpc>(
      "Watch",
      [&methods](auto& rpc, auto* queue, void* tag) {
        methods.RequestWatch(&rpc.context, &rpc.request, &rpc.stream, queue, queue, tag);
      },
      [this](const auto& rpc) { health_.watch(rpc); });
}

// gRPC parses the method's request straight into its place in a Start, so the runner sees the same
// message that Operate would have brought.
void RpcRouter::serve_action(const MethodDescriptor& method) {
  const auto action_in = [field = action_field_of(method)](v1::Start& start) {
    return v1::Start::GetReflection()->MutableMessage(&start, field);
  };
  const auto handle = [this](const auto& rpc) {
    admit(*rpc, rpc->request);
    runner_.start(rpc, rpc->request);
  };
  SandhostMethods& methods = listener_.methods();
  const int index = method.index();
  if (method.server_streaming()) {
    accept_calls<StreamingRpc<v1::Start>>(
        method.name(),
        [&methods, index, action_in](auto& rpc, auto* queue, void* tag) {
          rpc.request.set_stream_output(true);
          methods.RequestAsyncServerStreaming(index, &rpc.context, action_in(rpc.request),
                                              &rpc.stream, queue, queue, tag);
        },
        handle);
  } else {
    accept_calls<UnaryRpc<v1::Start, grpc::ByteBuffer>>(
        method.name(),
        [&methods, index, action_in](auto& rpc, auto* queue, void* tag) {
          methods.RequestAsyncUnary(index, &rpc.context, action_in(rpc.request), &rpc.stream, queue,
                                    queue, tag);
        },
        handle);
  }
}

void RpcRouter::serve_operate(int method_index) {
  accept_calls<BidirectionalRpc>(
      "Operate",
      [this, method_index](auto& rpc, auto* queue, void* tag) {
        listener_.methods().RequestAsyncBidiStreaming(method_index, &rpc.context, &rpc.stream,
                                                      queue, queue, tag);
      },
      [this](const RpcPtr& rpc) {
        admit(*rpc);
        rpc->receive([this, rpc](v1::Control* first) {
          v1::Start none;
          run_or_refuse(rpc, [&] {
            // A reload may have come between the call's headers and its first message.
            rpc->client = rpc->authenticate(runner_.settings());
            v1::Start& start = first ? *first->mutable_start() : none;
            rpc->adopt_ids(start);
            runner_.start(rpc, start);
          });
        });
      });
}

// Cancel takes no quota slot, because a client that is at its limit needs it to make room.
void RpcRouter::serve_cancel() {
  accept_calls<UnaryRpc<v1::CancelRequest, v1::CancelResponse>>(
      "Cancel",
      [this](auto& rpc, auto* queue, void* tag) {
        listener_.methods().RequestCancel(&rpc.context, &rpc.request, &rpc.stream, queue, queue,
                                          tag);
      },
      [this](const auto& rpc) {
        rpc->client = rpc->authenticate(runner_.settings());
        v1::CancelResponse response;
        response.set_cancelled(runner_.cancel(*rpc, rpc->request.id()));
        rpc->reply(response);
      });
}

// The answer is immediate, so the call takes no quota slot.
void RpcRouter::serve_describe_server() {
  accept_calls<UnaryRpc<v1::DescribeServerRequest, v1::DescribeServerResponse>>(
      "DescribeServer",
      [this](auto& rpc, auto* queue, void* tag) {
        listener_.methods().RequestDescribeServer(&rpc.context, &rpc.request, &rpc.stream, queue,
                                                  queue, tag);
      },
      [this](const auto& rpc) {
        const ServerSettings& settings = runner_.settings();
        rpc->client = rpc->authenticate(settings);
        v1::DescribeServerResponse response;
        response.set_max_message(settings.listener.max_message);
        for (const std::string& name : host_.backends(rpc->client.get()))
          response.add_backends(name);
        response.set_ends_idle_sessions(settings.ends_idle_sessions);
        rpc->reply(response);
      });
}

void RpcRouter::serve_list_backends() {
  accept_calls<ListBackendsRpc>(
      "ListBackends",
      [this](auto& rpc, auto* queue, void* tag) {
        listener_.methods().RequestListBackends(&rpc.context, &rpc.request, &rpc.stream, queue,
                                                queue, tag);
      },
      [this](const auto& rpc) {
        admit(*rpc);
        list_backends(rpc);
      });
}

void RpcRouter::list_backends(const std::shared_ptr<ListBackendsRpc>& rpc) {
  std::vector<std::string> names = host_.backends(rpc->client.get());
  if (const std::string& wanted = rpc->request.backend(); !wanted.empty()) {
    if (std::ranges::count(names, wanted) == 0) {
      throw Error(ErrorCode::forbidden,
                  "the client '" + rpc->client->name + "' has no backend '" + wanted + "'");
    }
    names = {wanted};
  }
  prober_.probe(names, [rpc, names](const BackendProber::Reports& reports) {
    v1::ListBackendsResponse response;
    for (const std::string& name : names) *response.add_backends() = to_message(reports.at(name));
    rpc->reply(std::move(response));
  });
}

}  // namespace sandhost::server
