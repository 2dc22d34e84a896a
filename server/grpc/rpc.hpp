// The server's side of one gRPC call, in each of the shapes that the proto uses. Use these classes
// only on the loop.
#pragma once

#include <grpcpp/impl/codegen/proto_utils.h>
#include <grpcpp/server_context.h>
#include <grpcpp/support/async_stream.h>
#include <grpcpp/support/async_unary_call.h>

#include <sandhost/result.hpp>

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "core/settings.hpp"
#include "grpc/completion_loop.hpp"
#include "grpc/encoding.hpp"
#include "sandhost/v1/sandhost.pb.h"

namespace sandhost::server {

// What calls of every shape have in common. Each pending gRPC operation holds a reference to its
// call, so a call lives until gRPC has finished with it.
class Rpc : public std::enable_shared_from_this<Rpc> {
 public:
  using Callback = std::function<void()>;

  // The text of `method_name` must outlive the call.
  explicit Rpc(std::string_view method_name);
  Rpc(const Rpc&) = delete;
  Rpc& operator=(const Rpc&) = delete;
  virtual ~Rpc() = default;

  // Keeps the call alive until gRPC reports it done, and gives it its ids. Call this when
  // `arrival_tag` has completed.
  void begin();

  // Takes the ids that the caller gives in `request` or in the call's headers. Throws Error.
  void adopt_ids(const v1::Start& request);

  // Returns the client that the call's token or certificate proves it to be. Throws Error.
  ClientIdentityPtr authenticate(const ServerSettings& settings) const;
  // Returns whether the call's credentials still belong to `client` under new settings.
  bool is_still_authentic(const ServerSettings& settings) const;

  // End the call with a result, or with an error status, once any pending event has been sent. They
  // do nothing if the call is already over.
  void answer(EncodedResult result);
  void refuse(const Error& error);

  // Sends an event on a streaming call, and then calls `sent`, even if the client has gone. Only
  // one event may be pending at a time.
  void send(const grpc::ByteBuffer& event, Callback sent);
  bool is_sending() const { return send_tag_.is_pending(); }

  // Returns whether the client can send messages after its first.
  virtual bool is_bidirectional() const { return false; }
  // Calls `received` with the client's next message, which the call owns, or with null after the
  // last. Only one receive may be pending at a time.
  virtual void receive(const std::function<void(v1::Control*)>& received) { received(nullptr); }

  // Returns whether the server has begun to end the call, or the client has gone.
  bool is_over() const { return is_done_ || is_finishing_; }

  grpc::ServerContext context;
  const std::string_view method;
  // Completes when a client has made this call.
  CompletionTag arrival_tag;
  // Identifies the call in the logs. It is a random one until the request turns out to have an id.
  std::string id;
  // The ids that the caller has given the call or its action.
  std::set<std::string> given_ids;
  // The caller's trace, which is empty unless the caller has named a valid one.
  std::string trace_id;
  // The caller, or null if the call has not been authenticated.
  ClientIdentityPtr client;
  // Called once, when the call has ended or its client has gone.
  Callback on_done;
  // The time at which the call's result became ready to send.
  std::optional<std::chrono::steady_clock::time_point> answered_at;
  // The bytes of repeated results that the client has not read. All of its calls share the count.
  std::shared_ptr<uint64_t> unread_repeat_bytes;

  // These handles release something when the call is destroyed: its place in the client's quota of
  // calls, its entry in the ActionRunner's set of calls, and its result's share of a memory limit.
  std::shared_ptr<void> quota_slot;
  std::shared_ptr<void> registration;
  std::shared_ptr<void> buffer_share;

 protected:
  // Ends the call, once any pending event has been sent, by calling `finish` with a tag for gRPC.
  void end(std::function<void(void*)> finish);

  // Each subclass starts these gRPC operations on its own type of stream.
  virtual void write(const grpc::ByteBuffer& /*event*/, void* /*tag*/) {}
  virtual void finish_with(const grpc::Slice& result, void* tag) = 0;
  virtual void finish_with(const grpc::Status& failure, void* tag) = 0;

 private:
  // Returns the value of a header, which is empty unless the call has exactly one of that name.
  std::string_view header(const char* name) const;
  void mark_done();

  CompletionTag done_tag_;
  CompletionTag send_tag_;
  CompletionTag finish_tag_;
  Callback after_sending_;
  bool is_done_ = false;
  bool is_finishing_ = false;
};

using RpcPtr = std::shared_ptr<Rpc>;

// A call with one request and one response.
template <class Request, class Response>
class UnaryRpc : public Rpc {
 public:
  using Rpc::Rpc;

  // Ends the call with `response`. Rpc::answer does the same, but only if Response is ByteBuffer.
  void reply(Response response) {
    end([this, response = std::move(response)](void* tag) { stream.Finish(response, {}, tag); });
  }

  Request request;
  grpc::ServerAsyncResponseWriter<Response> stream{&context};

 private:
  void finish_with([[maybe_unused]] const grpc::Slice& result,
                   [[maybe_unused]] void* tag) override {
    if constexpr (std::is_same_v<Response, grpc::ByteBuffer>) stream.Finish({&result, 1}, {}, tag);
  }
  void finish_with(const grpc::Status& failure, void* tag) override {
    stream.FinishWithError(failure, tag);
  }
};

// A call that is answered by a stream of events, of which the last is the result.
template <class Request, class Stream = grpc::ServerAsyncWriter<grpc::ByteBuffer>>
class StreamingRpc : public Rpc {
 public:
  using Rpc::Rpc;

  Request request;
  Stream stream{&context};

 private:
  void write(const grpc::ByteBuffer& event, void* tag) override { stream.Write(event, tag); }
  void finish_with(const grpc::Slice& result, void* tag) override {
    stream.WriteAndFinish(result_event(result), {}, {}, tag);
  }
  void finish_with(const grpc::Status& failure, void* tag) override { stream.Finish(failure, tag); }
};

// A call of Operate, in which the client streams controls while the server streams events.
class BidirectionalRpc
    : public StreamingRpc<v1::Control,
                          grpc::ServerAsyncReaderWriter<grpc::ByteBuffer, v1::Control>> {
 public:
  using StreamingRpc::StreamingRpc;

  bool is_bidirectional() const override { return true; }
  void receive(const std::function<void(v1::Control*)>& received) override;

 private:
  CompletionTag receive_tag_;
};

// Returns the name of the gRPC status with which Rpc::refuse reports `error`, such as NOT_FOUND.
std::string_view grpc_status_name(const Error& error);

}  // namespace sandhost::server
