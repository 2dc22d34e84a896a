#include "docker/engine_client.hpp"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "common/net/errors.hpp"
#include "common/timestamp.hpp"
#include "posix/strings.hpp"
#include "text/percent.hpp"

namespace sandhost::bundled::docker {
namespace {

// These are the minor versions of API 1 in Docker 19.03 and in Docker 28.3.
constexpr long kOldestVersion = 40;
constexpr long kNewestVersion = 51;

ConnectFailed with_remedy(const ConnectFailed& error) {
  return {error.code(), std::string(error.what()) +
                            (error.code() == SANDHOST_UNAVAILABLE
                                 ? "; start Docker or Podman's socket (`systemctl --user start "
                                   "podman.socket`), or set DOCKER_HOST"
                                 : "; join the socket's group, or use a rootless engine")};
}

// Podman fails to kill a container that is stopping by itself, and only its text says so.
bool is_already_stopping(const EngineReply& failure) {
  return contains(failure.message(), "container state improper");
}

// The runtime makes a keyring for each container, and the kernel gives an ordinary user 200 keys.
std::string remedy_for(const std::string& message) {
  if (!contains(message, "keyring") || !contains(message, "quota exceeded")) return "";
  return "; to run more sandboxes at once, raise the sysctl kernel.keys.maxkeys, or set `keyring = "
         "false` in Podman's containers.conf";
}

}  // namespace

EngineReply EngineReply::parse(unsigned status, const std::string& text) {
  EngineReply reply{status, parse_json(text)};
  if (!reply.ok() && reply.message().empty())
    reply.body = {{"message", std::to_string(status) + " " + trimmed(text.substr(0, 500))}};
  return reply;
}

EngineReply EngineReply::read(HttpResponse& response, const Deadline& deadline) {
  EngineReply reply = parse(response.status(), response.read_all(deadline));
  reply.time = parse_timestamp(response.header("Date"));
  return reply;
}

const Json& EngineReply::require(const std::string& action) const {
  if (ok()) return body;
  const bool is_transient = status >= 500 || status == 404 || status == 409 || status == 429;
  throw Error(is_transient ? SANDHOST_UNAVAILABLE : SANDHOST_MISCONFIGURED,
              "the engine cannot " + action + ": " + message() + remedy_for(message()));
}

EngineClient::EngineClient(const HttpRoute& route, const Deadline& deadline)
    : route_(route), client_(route) {
  HttpResponse pong = send({"GET", "/_ping"}, deadline);
  EngineReply::read(pong, deadline).require("answer a ping");
  const std::string offered = pong.header("Api-Version");
  const long minor = offered.starts_with("1.") ? std::strtol(offered.c_str() + 2, nullptr, 10) : 0;
  if (minor < kOldestVersion) {
    throw Error(SANDHOST_MISCONFIGURED,
                address().url + " has Engine API version '" + offered +
                    "', and sandhost needs 1.40; use Docker 19.03 or later");
  }
  version_ = "1." + std::to_string(std::min(minor, kNewestVersion));
  podman_version_ = pong.header("Libpod-Api-Version");
}

std::string EngineClient::describe() const {
  return address().url + ", API " + version_ + (is_podman() ? ", Podman " + podman_version_ : "");
}

HttpResponse EngineClient::send(HttpRequest request, const Deadline& deadline) {
  try {
    return client_.send(std::move(request), deadline);
  } catch (const ConnectFailed& error) {
    throw with_remedy(error);
  }
}

Socket EngineClient::connect(const Deadline& deadline) const {
  try {
    return {route_, deadline};
  } catch (const ConnectFailed& error) {
    throw with_remedy(error);
  }
}

HttpResponse EngineClient::open(HttpRequest request, const Deadline& deadline) {
  request.target = versioned(request.target);
  return send(std::move(request), deadline);
}

EngineReply EngineClient::call(HttpRequest request, const Deadline& deadline) {
  HttpResponse response = open(std::move(request), deadline);
  return EngineReply::read(response, deadline);
}

EngineReply EngineClient::call_libpod(HttpRequest request, const Deadline& deadline) {
  request.target = "/v" + text::percent_encode(podman_version_) + "/libpod" + request.target;
  HttpResponse response = send(std::move(request), deadline);
  return EngineReply::read(response, deadline);
}

void EngineClient::remove_container(const std::string& id, const Deadline& deadline) {
  for (auto pause = 5ms;; deadline.sleep(pause = std::min(pause + 5ms, 200ms))) {
    const EngineReply reply = call({"DELETE", "/containers/" + id + "?force=1&v=1"}, deadline);
    if (reply.ok() || reply.status == 404) return;
    // The engine answers 409 while it is removing the container itself.
    if (reply.status == 409) continue;
    if (call({"GET", "/containers/" + id + "/json"}, deadline).status == 404) return;
    if (!is_already_stopping(reply)) reply.require("remove the container " + id);
  }
}

std::string filters(const Json& wanted) {
  return "filters=" + text::percent_encode(wanted.dump());
}

Labels labels_in(const Json& labels) {
  return labels.is_object() ? labels.get<Labels>() : Labels();
}

}  // namespace sandhost::bundled::docker
