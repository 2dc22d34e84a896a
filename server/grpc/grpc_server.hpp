// The gRPC protocol, as the rest of the server sees it. This is the only header of this folder that
// other folders include, and it includes none of gRPC's, which are slow to compile.
#pragma once

#include <sandhost/host.hpp>

#include <memory>

#include "core/address.hpp"
#include "core/metrics.hpp"
#include "core/phase.hpp"
#include "core/settings.hpp"

namespace sandhost::server {

class GrpcListener;

// Sends the messages of the gRPC and protobuf libraries to the server's log.
void redirect_grpc_logs();

// Serves a host over gRPC, on a thread of its own. One other thread controls it, and may call the
// methods from configure() to expire() only between start() and stop().
class GrpcServer {
 public:
  // Starts listening, or throws Error. The constructor changes the process's umask for a moment, so
  // make the server before the host.
  explicit GrpcServer(const ListenerSettings& settings);
  GrpcServer(const GrpcServer&) = delete;
  GrpcServer& operator=(const GrpcServer&) = delete;
  ~GrpcServer();

  // Returns the address, with the port that the kernel chose if port 0 was asked for.
  const SocketAddress& address() const;

  // Starts answering calls. `host` and `metrics` must live until stop() has returned.
  void start(const Host& host, Metrics& metrics, const ServerSettings& settings);

  // Adopts reloaded settings, and ends the work that they no longer allow a client.
  void configure(const ServerSettings& settings);
  // Moves on to a later phase. In every phase but the first, health checks report NOT_SERVING.
  void set_phase(ServerPhase phase);
  // Returns whether any action is under way.
  bool has_work();
  // Starts freeing old ids and unread results. Call it about once a second.
  void expire();

  // Stops listening and ends the remaining calls. Close the host first, so that clients hear how
  // their work ended.
  void stop();

 private:
  struct Handlers;

  std::unique_ptr<GrpcListener> listener_;
  // The objects that live on the loop, from start() until stop().
  std::unique_ptr<Handlers> handlers_;
};

}  // namespace sandhost::server
