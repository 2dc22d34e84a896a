#include "client/replicas.hpp"

#include <absl/synchronization/mutex.h>
#include <grpc/support/log.h>
#include <grpcpp/create_channel.h>

#include <algorithm>
#include <optional>
#include <random>
#include <utility>

#include "client/job.hpp"
#include "core/address.hpp"
#include "text/percent.hpp"
#include "tls/client.hpp"

namespace sandhost::client {
namespace {

using server::SocketAddress;

void require_of_options(bool holds, const char* otherwise) {
  if (!holds) throw Error(ErrorCode::bad_config, otherwise);
}

bool uses_tls(const ServerOptions& options, const std::vector<SocketAddress>& addresses) {
  const bool has_files = !(options.ca + options.certificate + options.key).empty();
  require_of_options(options.tls != false || !has_files,
                     "--no-tls leaves no use for --ca, --certificate or --key");
  const bool is_on_this_machine = std::ranges::all_of(addresses, [](const SocketAddress& each) {
    return each.is_unix() || each.tcp.is_loopback();
  });
  const bool has_tls = options.tls.value_or(has_files || !is_on_this_machine);
  require_of_options(has_tls || options.server_name.empty(),
                     "--server-name has no use without TLS; add --tls or --ca");
  return has_tls;
}

grpc::ChannelArguments channel_arguments() {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  // Only this client can tell whether a call is safe to repeat.
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  // Pings detect a server that has vanished.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 15000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 20000);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  // A small fixed window keeps a client that stops reading from buffering much.
  arguments.SetInt(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  arguments.SetInt(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, 1 << 20);
  // gRPC also uses the minimum backoff as the timeout for connecting.
  arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, 5000);
  // A new channel must dial, and not inherit another's failure.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  return arguments;
}

std::string trailer_of(const grpc::ClientContext& context, const char* name) {
  const auto& trailers = context.GetServerTrailingMetadata();
  const auto found = trailers.find(name);
  return found == trailers.end() ? "" : std::string(found->second.data(), found->second.size());
}

bool was_turned_away(const Result& result) {
  return result.attempts == 0 && error_info(error_code_of(result)).retry == RetryOn::other_server;
}

}  // namespace

void ReplicaChannel::authorize(grpc::ClientContext& context) const {
  if (!token.empty()) context.AddMetadata("authorization", "Bearer " + token);
}

Result ReplicaChannel::explain(const grpc::Status& status, const grpc::ClientContext& context,
                               bool may_have_run) const {
  std::string why = status.error_message();
  if (const std::string name = trailer_of(context, "sandhost-error"); !name.empty()) {
    if (error_code_named(name) == ErrorCode::unauthenticated) {
      why = "the server at " + address + " does not know this client (" + why +
            "); put a client's token in $SANDHOST_TOKEN or --token-file, or give --certificate";
    }
    const bool is_rejected = trailer_of(context, "sandhost-status") == "rejected";
    return failed_result({name, why, is_rejected ? Status::rejected : Status::unavailable});
  }
  if (status.error_code() == grpc::StatusCode::UNIMPLEMENTED) {
    return failed_result({ErrorCode::unreachable,
                          address + " is not a sandhost server, or is older than this program"});
  }
  if (may_have_run) {
    return failed_result(
        {ErrorCode::sandbox_lost, "the server at " + address + " was lost (" + why +
                                      "); the request may have run, and was not sent again"});
  }
  return failed_result(
      {ErrorCode::unreachable, "cannot reach " + address + " (" + why +
                                   "); check the address and TLS, and that it is serving"});
}

Replicas::Replicas(const ServerOptions& options)
    : token_(options.token),
      arguments_(channel_arguments()),
      // Each process begins at a replica of its own, which spreads the load of many.
      current_(std::random_device()() % options.addresses.size()) {
  // gRPC would log to standard error, which is the code's. A call's status has the same causes.
  gpr_set_log_function([](gpr_log_func_args* /*entry*/) {});
  // Debian's Abseil is built for debugging, and would walk a graph at each of gRPC's locks.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  require_of_options(std::ranges::all_of(token_, [](char c) { return c >= '!' && c <= '~'; }),
                     "a token is ASCII, without spaces; check $SANDHOST_TOKEN or --token-file");
  std::vector<SocketAddress> parsed;
  for (const std::string& address : options.addresses) {
    require_of_options(!address.starts_with(':'), "--server needs a host, as in HOST:PORT");
    addresses_.push_back(parsed.emplace_back(SocketAddress::parse(address, "--server")).text());
  }
  if (uses_tls(options, parsed)) {
    // This throws for PEM that cannot be used, for which gRPC would give no cause.
    tls::new_client_context(
        {.ca_pem = options.ca, .certificate_pem = options.certificate, .key_pem = options.key});
    credentials_ = grpc::SslCredentials({options.ca, options.key, options.certificate});
    const std::string name = options.server_name.empty() ? parsed[0].tcp.host : options.server_name;
    if (!name.empty()) arguments_.SetSslTargetNameOverride(name);
  } else {
    credentials_ = grpc::InsecureChannelCredentials();
    // A proxy from the environment must not see the token.
    arguments_.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  }
}

std::shared_ptr<const ReplicaChannel> Replicas::channel_to(const std::string& address) {
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<const ReplicaChannel>& channel = channels_[address];
  if (!channel) {
    // gRPC takes a target as a URL.
    const std::string target =
        (address.starts_with("unix:") ? "" : "dns:///") + text::percent_encode(address, "-._~:/");
    channel = std::make_shared<ReplicaChannel>(ReplicaChannel{
        address, token_,
        v1::Sandhost::NewStub(grpc::CreateCustomChannel(target, credentials_, arguments_))});
  }
  return channel;
}

CallOutcome Replicas::try_at(const std::string& address, const Call& call) {
  CallOutcome outcome = call(*channel_to(address));
  outcome.address = address;
  const ErrorCode code = error_code_of(outcome.result);
  if (code == ErrorCode::unreachable || code == ErrorCode::draining) {
    // A new channel looks the name up again and dials at once, where this one would back off.
    const std::scoped_lock lock(mutex_);
    channels_.erase(address);
  }
  return outcome;
}

CallOutcome Replicas::send(const std::string& home, const Call& call) {
  if (!home.empty()) return try_at(home, call);
  std::optional<CallOutcome> refusal;
  for (size_t tried = 0, first = current_; tried < addresses_.size(); ++tried) {
    const size_t index = (first + tried) % addresses_.size();
    CallOutcome outcome = try_at(addresses_[index], call);
    const bool was_taken = !was_turned_away(outcome.result);
    if (was_taken && tried > 0) current_ = index;
    if (was_taken || !outcome.may_repeat) return outcome;
    // What a replica said tells the user more than that another could not be reached.
    if (!refusal || error_code_of(outcome.result) != ErrorCode::unreachable) {
      refusal = std::move(outcome);
    }
  }
  return std::move(*refusal);
}

}  // namespace sandhost::client
