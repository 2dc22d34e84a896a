#include "docker/api.hpp"

#include <cstdlib>

#include "common/os.hpp"
#include "common/timestamp.hpp"
#include "text/percent.hpp"

namespace sandhost::bundled::docker {
namespace {

// Minor versions of API 1: Docker 19.03, and Docker 28.3.
constexpr long kOldestVersion = 40;
constexpr long kNewestVersion = 51;

}  // namespace

const Json& Answer::require(const std::string& doing) const {
  if (ok()) return body;
  const bool may_pass = status >= 500 || status == 404 || status == 409 || status == 429;
  throw Error(may_pass ? SANDHOST_UNAVAILABLE : SANDHOST_MISCONFIGURED,
              "the engine cannot " + doing + ": " + message());
}

Api::Api(const Whereabouts& engine, const Deadline& deadline)
    : client_(engine.address, engine.tls) {
  HttpResponse pong = send({"GET", "/_ping"}, deadline);
  read(pong, deadline).require("answer a ping");
  const std::string offered = pong.header("Api-Version");
  const long minor = offered.starts_with("1.") ? std::strtol(offered.c_str() + 2, nullptr, 10) : 0;
  if (minor < kOldestVersion) {
    throw Error(SANDHOST_MISCONFIGURED,
                engine.address.url + " has Engine API version '" + offered +
                    "', and sandhost needs 1.40; use Docker 19.03 or later");
  }
  version_ = "1." + std::to_string(std::min(minor, kNewestVersion));
  is_podman_ = !pong.header("Libpod-Api-Version").empty();
}

HttpResponse Api::send(const HttpRequest& request, const Deadline& deadline) {
  try {
    return client_.send(request, deadline);
  } catch (const Error& error) {
    const std::string why = error.what();
    if (!why.starts_with("cannot connect")) throw;
    throw Error(error.code(), why + (error.code() == SANDHOST_UNAVAILABLE
                                         ? "; start Docker or Podman's socket, or set DOCKER_HOST"
                                         : "; join the socket's group, or use a rootless engine"));
  }
}

HttpResponse Api::open(HttpRequest request, const Deadline& deadline) {
  request.target.insert(0, "/v" + version_);
  return send(request, deadline);
}

Answer Api::call(HttpRequest request, const Deadline& deadline) {
  HttpResponse response = open(std::move(request), deadline);
  return read(response, deadline);
}

Answer Api::read(HttpResponse& response, const Deadline& deadline) {
  const std::string text = response.read_all(deadline);
  Answer answer{response.status(), parse_json(text), parse_timestamp(response.header("Date"))};
  if (!answer.ok() && answer.message().empty()) {
    answer.body = {{"message", std::to_string(answer.status) + " " + trimmed(text.substr(0, 500))}};
  }
  return answer;
}

void Api::remove_container(const std::string& id, const Deadline& deadline) {
  // The engine refuses while it is removing the container itself.
  for (auto pause = 5ms;; deadline.sleep(pause = std::min(pause + 5ms, 200ms))) {
    const Answer answer = call({"DELETE", "/containers/" + id + "?force=1&v=1"}, deadline);
    if (answer.status == 404) return;
    if (answer.status == 409) continue;
    if (answer.ok() || call({"GET", "/containers/" + id + "/json"}, deadline).status == 404) return;
    // Podman fails to kill a container that is just stopping by itself.
    if (contains(answer.message(), "container state improper")) continue;
    answer.require("remove the container " + id);
  }
}

std::string filters(const Json& wanted) {
  return "filters=" + text::percent_encode(wanted.dump());
}

Labels labels_in(const Json& labels) {
  return labels.is_object() ? labels.get<Labels>() : Labels();
}

}  // namespace sandhost::bundled::docker
