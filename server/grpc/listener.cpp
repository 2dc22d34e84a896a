#include "grpc/listener.hpp"

#include <absl/synchronization/mutex.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/security/tls_credentials_options.h>
#include <grpcpp/server_builder.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <filesystem>
#include <string>
#include <system_error>
#include <utility>

#include "posix/fd.hpp"

namespace sandhost::server {
namespace {

constexpr unsigned kSecondsBetweenCertificateChecks = 10;

std::shared_ptr<grpc::ServerCredentials> credentials_for(const ListenerSettings& settings) {
  namespace tls = grpc::experimental;
  if (settings.certificate.empty()) return grpc::InsecureServerCredentials();
  tls::TlsServerCredentialsOptions options(std::make_shared<tls::FileWatcherCertificateProvider>(
      settings.key, settings.certificate, settings.client_ca, kSecondsBetweenCertificateChecks));
  options.watch_identity_key_cert_pairs();
  if (!settings.client_ca.empty()) {
    options.watch_root_certs();
    // A certificate is requested but not required, because some clients may have tokens instead.
    options.set_cert_request_type(GRPC_SSL_REQUEST_CLIENT_CERTIFICATE_AND_VERIFY);
  }
  return tls::TlsServerCredentials(options);
}

// Throws unless a socket can be made at `path`. gRPC would replace even a running server's socket.
void check_socket_path(const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  path.copy(static_cast<char*>(address.sun_path), sizeof address.sun_path - 1);
  const Fd probe(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (::connect(probe.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0 ||
      errno == EAGAIN) {
    throw Error(ErrorCode::bad_config,
                "a server is already listening on " + path + "; stop it, or choose another path");
  }
  const std::filesystem::path folder = std::filesystem::path(path).parent_path();
  if (::access(folder.c_str(), W_OK | X_OK) < 0) {
    throw Error(ErrorCode::bad_config, "cannot make a socket in " + folder.string() + ": " +
                                           std::generic_category().message(errno));
  }
}

void set_channel_options(grpc::ServerBuilder& builder, const ListenerSettings& settings) {
  builder.SetMaxReceiveMessageSize(static_cast<int>(settings.max_message));
  // A second server on the port would silently take half of the connections.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  // Nothing serves the statistics that gRPC would keep of each call.
  builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
  // Keep-alive pings detect a client that has vanished, and clients may ping the server too.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 30000);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 30000);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 5000);
  // Bandwidth probing would grow each stream's window, and so the memory that a stalled upload
  // holds.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, 1 << 20);
}

}  // namespace

GrpcListener::GrpcListener(const ListenerSettings& settings) : address_(settings.listen) {
  // Debian's Abseil is built for debugging, and would walk a graph at each of gRPC's locks.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  if (address_.is_unix()) check_socket_path(address_.path);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  int port = 0;
  builder.AddListeningPort(address_.text(), credentials_for(settings), &port);
  builder.RegisterService(&methods_).RegisterService(&health_methods_);
  set_channel_options(builder, settings);
  loop_ = std::make_unique<CompletionLoop>(builder.AddCompletionQueue());

  // Only the owner may connect to a Unix socket, from the moment at which it is made.
  const mode_t old_mask = ::umask(0177);
  server_ = builder.BuildAndStart();
  ::umask(old_mask);
  if (!server_) {
    throw Error(ErrorCode::bad_config, "cannot listen on " + address_.text() +
                                           "; it may be in use, or not be this machine's");
  }
  address_.tcp.port = static_cast<uint16_t>(port);
}

void GrpcListener::stop() {
  if (std::exchange(is_stopped_, true)) return;
  loop_->start();
  server_->Shutdown(std::chrono::system_clock::now() + std::chrono::seconds(2));
  loop_->stop();
}

}  // namespace sandhost::server
