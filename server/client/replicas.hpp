// The channels to a server's replicas, and the choice among them.
#pragma once

#include <grpcpp/client_context.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/support/channel_arguments.h>

#include <atomic>
#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <stop_token>
#include <string>
#include <thread>
#include <vector>

#include "client/event_queue.hpp"
#include "client/server_client.hpp"
#include "sandhost/v1/sandhost.grpc.pb.h"

namespace sandhost::client {

// The channel to one address. Any thread may use it.
struct ReplicaChannel {
  // Gives a call the client's token.
  void authorize(grpc::ClientContext& context) const;
  // Returns the result for a call that ended without one. `may_have_run` says whether the server
  // may have got an action.
  Result explain(const grpc::Status& status, const grpc::ClientContext& context,
                 bool may_have_run) const;

  std::string address;
  std::string token;
  std::unique_ptr<v1::Sandhost::Stub> stub;
};

// What came of trying a call on one replica.
struct CallOutcome {
  Result result;
  // This is false once the caller's streams have been used, which cannot be undone.
  bool may_repeat = true;
  // The address that was tried.
  std::string address{};
};

// Calls stay with one replica for as long as it takes them, because a durable session that moves
// loses its processes. Any thread may use this class.
class Replicas {
 public:
  using Call = std::function<CallOutcome(const ReplicaChannel&)>;

  // Throws Error for a bad address, token or choice of TLS, and tls::BadPem.
  explicit Replicas(const ServerOptions& options);

  // Makes the call at `home` if that is an address. Otherwise it tries one replica after another,
  // but goes on to the next only if nothing can have run.
  CallOutcome send(const std::string& home, const Call& call);

 private:
  CallOutcome try_at(const std::string& address, const Call& call);
  std::shared_ptr<const ReplicaChannel> channel_to(const std::string& address);

  std::vector<std::string> addresses_;
  std::string token_;
  std::shared_ptr<grpc::ChannelCredentials> credentials_;
  grpc::ChannelArguments arguments_;
  // The index of the address that is tried first.
  std::atomic<size_t> current_;
  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<const ReplicaChannel>> channels_;
  // gRPC reads its sockets only while a thread waits on a queue. Without this one, a connection
  // that closed between two calls would go unnoticed, and the second call would count as lost.
  EventQueue idle_queue_;
  std::jthread idle_reader_{[this](const std::stop_token& stop) {
    const std::stop_callback wake(stop, [this] { idle_queue_.wake(); });
    idle_queue_.wait();
  }};
};

}  // namespace sandhost::client
