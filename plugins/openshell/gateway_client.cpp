#include "openshell/gateway_client.hpp"

#include <algorithm>
#include <array>
#include <ctime>
#include <sstream>
#include <utility>

#include "openshell/token.hpp"

namespace sandhost::bundled::openshell {
namespace {

// Version 0.0.111 is the first that lets a sandbox have a main command.
constexpr int kOldestPatch = 111;
constexpr int kPageSize = 100;
constexpr int kMaxAttempts = 3;
constexpr auto kRateLimitPause = 1s;
// These are values of the gateway's enums for its health, a configuration's admission, a policy's
// source and a policy's status.
constexpr int kUnhealthy = 3;
constexpr int kRejected = 3;
constexpr int kGlobalSource = 2;
constexpr int kFailedToLoad = 3;

GatewayProtocol protocol_of(const std::string& version, const std::string& chosen) {
  std::istringstream in(version.substr(version.starts_with('v') ? 1 : 0));
  std::array<int, 3> number{-1, -1, -1};
  char dot = 0;
  in >> number[0] >> dot >> number[1] >> dot >> number[2];
  const auto [major, minor, patch] = number;
  // A development build has a suffix and the last release's number, which does not tell its
  // protocol.
  const bool is_old = major == 0 && minor == 0 && patch > 0 && in.eof();
  const std::string known = is_old ? "0.0" : major == 0 && minor == 1 ? "0.1" : "";
  const std::string is = "the gateway is version '" + version + "'";
  if (is_old && patch < kOldestPatch)
    throw Error(SANDHOST_MISCONFIGURED, is + "; upgrade it to 0.0.111 or later");
  if (known.empty() && chosen.empty())
    throw Error(SANDHOST_MISCONFIGURED,
                is + ", which does not tell its protocol; set the option `protocol` to 0.0 or 0.1");
  if (!known.empty() && !chosen.empty() && known != chosen)
    throw Error(SANDHOST_MISCONFIGURED,
                is + ", and the option `protocol` is " + chosen + "; take the option out");
  return (known.empty() ? chosen : known) == "0.0" ? GatewayProtocol::v0_0 : GatewayProtocol::v0_1;
}

int64_t number_at(const Json& message, const std::string& path) {
  const Json& found = at(message, path);
  return found.is_number() ? found.get<int64_t>() : 0;
}

SandboxState::Phase phase_of(int64_t number) {
  // The phases unspecified, provisioning, unknown and starting may all lead to ready.
  if (number == 0 || number == 1 || number == 5 || number == 8)
    return SandboxState::Phase::starting;
  return number == 2 ? SandboxState::Phase::ready : SandboxState::Phase::ended;
}

SandboxState state_of(const Json& sandbox) {
  const int64_t made = number_at(sandbox, "metadata/created_time/seconds") +
                       (number_at(sandbox, "metadata/created_at_ms") / 1000);
  SandboxState state{.id = text_at(sandbox, "metadata/id"),
                     .name = text_at(sandbox, "metadata/name"),
                     .image = text_at(sandbox, "spec/template/image"),
                     .age = std::chrono::seconds(made ? std::time(nullptr) - made : 0),
                     .phase = phase_of(number_at(sandbox, "status/phase"))};
  for (const auto& [key, value] : at(sandbox, "metadata/labels").items()) state.labels[key] = value;
  for (const Json& each : at(sandbox, "status/conditions")) {
    state.conditions += (state.conditions.empty() ? "" : "; ") +
                        trimmed(text_at(each, "reason") + " " + text_at(each, "message"));
  }
  if (number_at(sandbox, "status/configuration_admission/state") == kRejected) {
    state.phase = SandboxState::Phase::ended;
    state.conditions = "its configuration was rejected: " +
                       text_at(sandbox, "status/configuration_admission/error");
  }
  return state;
}

bool is_permanent(GrpcCode code) {
  return code == GrpcCode::invalid_argument || code == GrpcCode::permission_denied ||
         code == GrpcCode::failed_precondition || code == GrpcCode::unimplemented ||
         code == GrpcCode::unauthenticated || code == GrpcCode::not_found;
}

// A missing workspace has the same code as a missing sandbox, so the gateway's text must decide.
bool lacks_workspace(const GrpcStatus& status) {
  return status.code == GrpcCode::not_found && status.message.starts_with("workspace ");
}

// A rate-limited call has done nothing, and does not count against the limit. Only the gateway's
// text tells it apart from a message that is too large.
bool is_rate_limited(const GrpcStatus& status) {
  return status.code == GrpcCode::resource_exhausted && contains(status.message, "rate limit");
}

// Returns whether the call should be repeated. The limit's window may be a minute long, and the
// gateway does not say when it ends.
bool wait_if_rate_limited(const GrpcStatus& status, const Deadline& deadline) {
  if (!is_rate_limited(status) || deadline.left() < 2 * kRateLimitPause) return false;
  deadline.sleep(kRateLimitPause);
  return true;
}

}  // namespace

GatewayClient::GatewayClient(GatewayConfig config, const std::string& chosen,
                             const Deadline& deadline)
    : config_(std::move(config)) {
  const UnaryReply health = call_with_retries("Health", Json::object(), "HealthResponse", deadline);
  if (health.status.code != GrpcCode::ok) fail_to("answer", health.status);
  if (at(health.message, "status") == kUnhealthy)
    fail_to("work", {.message = "it says that it is unhealthy"});
  version_ = text_at(health.message, "version");
  protocol_ = protocol_of(version_, chosen);
}

SandboxState GatewayClient::create(const std::string& name, const Json& spec, const Labels& labels,
                                   bool& may_exist, const Deadline& deadline) const {
  const std::string request =
      encode(protocol_, "CreateSandboxRequest",
             in_workspace({{"name", name}, {"spec", spec}, {"labels", labels}}));
  UnaryReply reply;
  do {
    const Deadline uncancellable = Deadline::uncancellable();
    const std::unique_ptr<GrpcCall> call = open("CreateSandbox", uncancellable);
    may_exist = true;
    reply = finish(*call, request, "SandboxResponse", uncancellable);
    const GrpcStatus& status = reply.status;
    may_exist = !is_permanent(status.code) && status.code != GrpcCode::already_exists &&
                !is_rate_limited(status);
  } while (wait_if_rate_limited(reply.status, deadline));
  if (reply.status.code != GrpcCode::ok) fail_to("make a sandbox", reply.status);
  return state_of(at(reply.message, "sandbox"));
}

std::optional<SandboxState> GatewayClient::find(const std::string& name,
                                                const Deadline& deadline) const {
  const UnaryReply reply =
      call_with_retries("GetSandbox", in_workspace({{"name", name}}), "SandboxResponse", deadline);
  if (reply.status.code == GrpcCode::not_found && !lacks_workspace(reply.status))
    return std::nullopt;
  if (reply.status.code != GrpcCode::ok) fail_to("describe a sandbox", reply.status);
  return state_of(at(reply.message, "sandbox"));
}

std::vector<SandboxState> GatewayClient::list(const std::string& label,
                                              const Deadline& deadline) const {
  const bool is_old = protocol_ == GatewayProtocol::v0_0;
  Json request =
      in_workspace({{"label_selector", label}, {is_old ? "limit" : "page_size", kPageSize}});
  std::vector<SandboxState> all;
  while (true) {
    const UnaryReply page =
        call_with_retries("ListSandboxes", request, "ListSandboxesResponse", deadline);
    if (page.status.code != GrpcCode::ok) fail_to("list sandboxes", page.status);
    const Json& sandboxes = at(page.message, "sandboxes");
    for (const Json& each : sandboxes) all.push_back(state_of(each));
    const std::string token = text_at(page.message, "next_page_token");
    if (is_old ? sandboxes.size() < kPageSize : token.empty()) return all;
    request.update(is_old ? Json{{"offset", all.size()}} : Json{{"page_token", token}});
  }
}

void GatewayClient::remove(const std::string& name, const Labels& labels,
                           const Deadline& deadline) const {
  const auto is_there = [&] {
    const std::optional<SandboxState> found = find(name, deadline);
    return found && is_same_sandbox(found->labels, labels);
  };
  if (!is_there()) return;
  const GrpcStatus status = call_with_retries("DeleteSandbox", in_workspace({{"name", name}}),
                                              "DeleteSandboxResponse", deadline)
                                .status;
  if (status.code == GrpcCode::not_found) return;
  if (status.code != GrpcCode::ok) fail_to("delete a sandbox", status);
  for (auto pause = 10ms; is_there(); pause = std::min(pause * 2, 500ms)) deadline.sleep(pause);
}

bool GatewayClient::has_global_policy(const SandboxState& sandbox, const Deadline& deadline) const {
  const Json request = protocol_ == GatewayProtocol::v0_0 ? Json{{"sandbox_id", sandbox.id}}
                                                          : in_workspace({{"name", sandbox.name}});
  UnaryReply reply =
      call_with_retries("GetSandboxConfig", request, "GetSandboxConfigResponse", deadline);
  if (reply.status.code == GrpcCode::ok)
    return number_at(reply.message, "policy_source") == kGlobalSource;
  if (reply.status.code == GrpcCode::permission_denied) {
    reply.status.message +=
        "; log in with the scope `config:read`, or set the option `accept_gateway_policy: true`";
  }
  // The sandbox has just been deleted, so another sandbox may succeed.
  if (reply.status.code == GrpcCode::not_found) reply.status = {.message = reply.status.message};
  fail_to("say which policy is in force", reply.status);
}

std::optional<std::string> GatewayClient::policy_rejection(const SandboxState& sandbox,
                                                           const Deadline& deadline) const {
  const char* key = protocol_ == GatewayProtocol::v0_0 ? "name" : "sandbox";
  const UnaryReply reply =
      call_with_retries("GetSandboxPolicyStatus", in_workspace({{key, sandbox.name}}),
                        "GetSandboxPolicyStatusResponse", deadline);
  // A sandbox that has only ever been under a global policy may have no revision of its own.
  if (reply.status.code == GrpcCode::not_found) return std::nullopt;
  if (reply.status.code != GrpcCode::ok) fail_to("say whether the policy was loaded", reply.status);
  if (number_at(reply.message, "revision/status") != kFailedToLoad) return std::nullopt;
  return text_at(reply.message, "revision/load_error");
}

std::unique_ptr<GrpcCall> GatewayClient::exec(const SandboxState& sandbox, const Strings& command,
                                              bool wants_profile, const Deadline& deadline) const {
  Json start = protocol_ == GatewayProtocol::v0_0 ? Json{{"sandbox_id", sandbox.id}}
                                                  : in_workspace({{"sandbox", sandbox.name}});
  start["command"] = command;
  if (!wants_profile && protocol_ != GatewayProtocol::v0_0) start["no_login_shell"] = true;
  std::unique_ptr<GrpcCall> call = open("ExecSandboxInteractive", deadline);
  call->send(encode(protocol_, "ExecSandboxInput", {{"start", start}}));
  return call;
}

void GatewayClient::fail_to(const std::string& action, const GrpcStatus& status) const {
  const std::string remedy =
      status.code == GrpcCode::unauthenticated
          ? "; run `openshell gateway login`, or check the options `tls` and `token_file`"
      : lacks_workspace(status) ? "; make it, or set the option `workspace`"
      : is_rate_limited(status) ? "; start fewer sandboxes, or raise its `grpc_rate_limit_requests`"
      : status.code == GrpcCode::unimplemented ? "; check that it is an OpenShell gateway"
                                               : "";
  throw Error(is_permanent(status.code) ? SANDHOST_MISCONFIGURED : SANDHOST_UNAVAILABLE,
              "the gateway at " + config_.route.address.url + " did not " + action + ": " +
                  status.message + remedy);
}

std::unique_ptr<GrpcCall> GatewayClient::open(const std::string& method,
                                              const Deadline& deadline) const {
  Headers metadata;
  if (const std::string token = bearer_token(config_, deadline); !token.empty())
    metadata["authorization"] = "Bearer " + token;
  return std::make_unique<GrpcCall>(Socket(config_.route, deadline, "h2"), config_.route.address,
                                    "/openshell.v1.OpenShell/" + method, metadata);
}

GatewayClient::UnaryReply GatewayClient::finish(GrpcCall& call, const std::string& request,
                                                const std::string& type,
                                                const Deadline& deadline) const {
  call.send(request);
  call.end_sending();
  Json message;
  while (true) {
    pollfd wanted = call.advance();
    if (const auto bytes = call.take_message()) {
      message = decode(protocol_, type, *bytes);
    } else if (const auto& status = call.status()) {
      return {*status, message};
    } else {
      deadline.poll({&wanted, 1});
    }
  }
}

GatewayClient::UnaryReply GatewayClient::call_with_retries(const std::string& method,
                                                           const Json& request,
                                                           const std::string& type,
                                                           const Deadline& deadline) const {
  const std::string bytes = encode(protocol_, method + "Request", request);
  for (int attempts = 0;;) {
    UnaryReply reply = finish(*open(method, deadline), bytes, type, deadline);
    if (wait_if_rate_limited(reply.status, deadline)) continue;
    if (reply.status.code == GrpcCode::ok || is_permanent(reply.status.code) ||
        ++attempts == kMaxAttempts)
      return reply;
    deadline.sleep(attempts * 100ms);
  }
}

Json GatewayClient::in_workspace(Json request) const {
  (protocol_ == GatewayProtocol::v0_0 ? request : request["workspace_scope"])["workspace"] =
      config_.workspace;
  return request;
}

}  // namespace sandhost::bundled::openshell
