#include "grpc/grpc_server.hpp"

#include <google/protobuf/stubs/logging.h>
#include <grpc/support/log.h>

#include <string>

#include "core/log.hpp"
#include "grpc/action_runner.hpp"
#include "grpc/health_service.hpp"
#include "grpc/listener.hpp"
#include "grpc/rpc_router.hpp"

namespace sandhost::server {

void redirect_grpc_logs() {
  gpr_set_log_function([](gpr_log_func_args* entry) {
    log_event(LogLevel::warning, entry->message, {{"library", "grpc"}});
  });
  google::protobuf::SetLogHandler(
      [](google::protobuf::LogLevel, const char*, int, const std::string& message) {
        log_event(LogLevel::warning, message, {{"library", "protobuf"}});
      });
}

struct GrpcServer::Handlers {
  Handlers(const Host& host, GrpcListener& listener, Metrics& metrics,
           const ServerSettings& settings)
      : runner(host, listener.loop(), metrics, settings),
        router(host, listener, metrics, runner, health) {}

  HealthService health;
  ActionRunner runner;
  RpcRouter router;
};

GrpcServer::GrpcServer(const ListenerSettings& settings)
    : listener_(std::make_unique<GrpcListener>(settings)) {}

GrpcServer::~GrpcServer() = default;

const SocketAddress& GrpcServer::address() const {
  return listener_->address();
}

void GrpcServer::start(const Host& host, Metrics& metrics, const ServerSettings& settings) {
  handlers_ = std::make_unique<Handlers>(host, *listener_, metrics, settings);
  listener_->loop().start();
}

void GrpcServer::configure(const ServerSettings& settings) {
  listener_->loop().call([&] { handlers_->runner.configure(settings); });
}

void GrpcServer::set_phase(ServerPhase phase) {
  listener_->loop().call([&] {
    handlers_->runner.set_phase(phase);
    if (phase != ServerPhase::serving) handlers_->health.stop_serving();
  });
}

bool GrpcServer::has_work() {
  bool has_work = false;
  listener_->loop().call([&] { has_work = handlers_->runner.has_work(); });
  return has_work;
}

void GrpcServer::expire() {
  listener_->loop().post([this] { handlers_->runner.expire(); });
}

void GrpcServer::stop() {
  set_phase(ServerPhase::stopped);
  listener_->stop();
  handlers_.reset();
}

}  // namespace sandhost::server
