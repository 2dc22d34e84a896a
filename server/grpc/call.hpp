// One RPC, whatever its shape. It lives on the loop.
#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/async_stream.h>
#include <grpcpp/support/async_unary_call.h>

#include "event_loop.hpp"
#include "messages.hpp"
#include "core/settings.hpp"

namespace sandhost::server {

class Call : public std::enable_shared_from_this<Call> {
 public:
  using Callback = std::function<void()>;

  explicit Call(const char* name);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  virtual ~Call() = default;

  // Once gRPC has handed it over.
  void begin();
  // The client that the call's credentials prove it to be. Throws Error.
  IdentityPtr authenticate(const Settings& settings) const;
  // Whether its credentials still prove it to be `client`.
  bool is_still_authentic(const Settings& settings) const;

  // These two end it. They wait for what was sent before.
  void answer(std::shared_ptr<const v1::Result> result);
  void refuse(const Error& error);

  // One at a time. `then` is called even if the client has gone.
  void send(const v1::Event& event, Callback then);
  bool is_sending() const { return sent_.is_pending(); }
  // One at a time. `then` gets null after the last.
  virtual void receive(const std::function<void(v1::Control*)>& then) { then(nullptr); }

  bool is_over() const { return is_done_ || is_ending_; }

  grpc::ServerContext context;
  const char* const method;
  // For the log: the request's, or one made up.
  std::string id;
  IdentityPtr client;
  // Called once, when it has ended or its client has gone.
  Callback on_done;
  // Its part of its client's quota of calls.
  std::shared_ptr<void> quota;
  // Its entry in the service's list of calls.
  std::shared_ptr<void> listing;
  // Its result's part of the host's buffer budget, until the result has been sent.
  std::shared_ptr<void> buffer_share;
  // When its result was ready to send.
  std::optional<std::chrono::steady_clock::time_point> answered_at;
  // The bytes of repeated results that its client has yet to read, shared by all of its calls.
  std::shared_ptr<uint64_t> unsent_repeats;
  Tag arrived;

 protected:
  // `finish` is given the tag.
  void end(std::function<void(void*)> finish);
  virtual void write(const v1::Event& /*event*/, void* /*tag*/) {}
  virtual void finish_with(const v1::Result& result, void* tag) = 0;
  virtual void finish_with(const grpc::Status& failure, void* tag) = 0;

 private:
  void mark_done();

  Tag done_;
  Tag sent_;
  Tag finished_;
  Callback after_sending_;
  bool is_done_ = false;
  bool is_ending_ = false;
};

using CallPtr = std::shared_ptr<Call>;

template <class Request, class Response>
class UnaryCall : public Call {
 public:
  using Call::Call;
  void reply(Response response) {
    end([this, response = std::move(response)](void* tag) { wire.Finish(response, {}, tag); });
  }

  Request request;
  grpc::ServerAsyncResponseWriter<Response> wire{&context};

 private:
  void finish_with([[maybe_unused]] const v1::Result& result, [[maybe_unused]] void* tag) override {
    if constexpr (std::is_same_v<Response, v1::Result>) wire.Finish(result, {}, tag);
  }
  void finish_with(const grpc::Status& failure, void* tag) override {
    wire.FinishWithError(failure, tag);
  }
};

template <class Request, class Wire = grpc::ServerAsyncWriter<v1::Event>>
class StreamingCall : public Call {
 public:
  using Call::Call;

  Request request;
  Wire wire{&context};

 private:
  void write(const v1::Event& event, void* tag) override { wire.Write(event, tag); }
  void finish_with(const v1::Result& result, void* tag) override {
    v1::Event last;
    *last.mutable_result() = result;
    wire.WriteAndFinish(last, {}, {}, tag);
  }
  void finish_with(const grpc::Status& failure, void* tag) override { wire.Finish(failure, tag); }
};

class DuplexCall
    : public StreamingCall<v1::Control, grpc::ServerAsyncReaderWriter<v1::Event, v1::Control>> {
 public:
  using StreamingCall::StreamingCall;
  void receive(const std::function<void(v1::Control*)>& then) override;

 private:
  Tag received_;
};

}  // namespace sandhost::server
