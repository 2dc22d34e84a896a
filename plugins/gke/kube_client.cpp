#include "gke/kube_client.hpp"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <optional>
#include <utility>

#include "common/json.hpp"
#include "common/net/errors.hpp"
#include "common/timestamp.hpp"
#include "gke/exec_stream.hpp"
#include "text/percent.hpp"

namespace sandhost::bundled::gke {
namespace {

constexpr int kPageSize = 250;
constexpr int kMaxListRestarts = 5;
constexpr int kMaxCuts = 3;
constexpr int kMaxQuotaConflicts = 10;

HttpRoute route_of(const KubeContext& context) {
  HttpRoute route{.address = context.server, .proxy = context.proxy};
  if (context.server.scheme == "https") route.tls.emplace(context.tls, context.tls_server_name);
  return route;
}

// Returns how long to wait before repeating a request, or nothing if the server did not ask for
// that.
std::optional<std::chrono::seconds> retry_delay(const ApiError& error, bool is_repeatable) {
  // A 503 or a 429 means that the server did nothing.
  const bool may_repeat = error.status() == 503 || (error.status() >= 500 && is_repeatable);
  if (error.status() != 429 && (!may_repeat || error.retry_after().empty())) return std::nullopt;
  return std::chrono::seconds(
      std::clamp(std::strtol(error.retry_after().c_str(), nullptr, 10), 1L, 86400L));
}

}  // namespace

bool LabelSelector::matches(const Json& object) const {
  const Json& labels = at(object, "metadata/labels");
  return labels.contains(key) && labels[key] == value;
}

std::string LabelSelector::query(const std::string& resource) const {
  return resource + "?labelSelector=" + text::percent_encode(key + "=" + value);
}

ObjectRef ObjectRef::of(const Json& object) {
  return {text_at(object, "metadata/name"), text_at(object, "metadata/uid")};
}

KubeClient::KubeClient(KubeContext context)
    : context_(std::move(context)), http_(route_of(context_)), credentials_(context_, http_) {}

std::string KubeClient::path_of(const std::string& resource) const {
  const std::string group = resource.starts_with("jobs") ? "/apis/batch/v1" : "/api/v1";
  return group + "/namespaces/" + text::percent_encode(context_.name_space) + "/" + resource;
}

void KubeClient::with_retries(HttpRequest& request, const std::function<void()>& attempt,
                              const Deadline& deadline) {
  // A POST that failed midway may still have created its object.
  const bool is_repeatable = request.method != "POST";
  bool was_renewed = false;
  for (int conflicts = 0, cuts = 0;;) {
    const unsigned generation = credentials_.add_to(request.headers, deadline);
    try {
      return attempt();
    } catch (const ApiError& error) {
      if (error.status() == 401 && !std::exchange(was_renewed, true)) {
        credentials_.invalidate(generation, deadline);
        continue;
      }
      if (error.is_quota_conflict() && ++conflicts < kMaxQuotaConflicts) continue;
      const auto delay = retry_delay(error, is_repeatable);
      if (!delay || *delay >= deadline.left()) throw;
      deadline.sleep(*delay);
    } catch (const ConnectionCut&) {
      // A server or a load balancer may close an idle connection just as it is reused.
      if (!is_repeatable || ++cuts > kMaxCuts) throw;
    }
  }
}

HttpResponse KubeClient::send(HttpRequest request, const Deadline& deadline) {
  std::optional<HttpResponse> response;
  with_retries(
      request,
      [&] {
        response = http_.send(request, deadline);
        if (!response->ok())
          throw ApiError(response->status(), response->read_all(deadline),
                         response->header("Retry-After"));
      },
      deadline);
  return std::move(*response);
}

HttpResponse KubeClient::open(const std::string& resource, const Deadline& deadline) {
  return send({"GET", path_of(resource)}, deadline);
}

Json KubeClient::call_unless_absent(const HttpRequest& request, const Deadline& deadline) {
  try {
    return parse_json(send(request, deadline).read_all(deadline));
  } catch (const ApiError& error) {
    if (error.status() != 404) throw;
    return {};
  }
}

Json KubeClient::get(const std::string& resource, const Deadline& deadline) {
  return call_unless_absent({"GET", path_of(resource)}, deadline);
}

bool KubeClient::exists(const std::string& resource, const Deadline& deadline) {
  const Headers only_metadata{
      {"Accept", "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"}};
  return !call_unless_absent({"GET", path_of(resource), {}, only_metadata}, deadline).is_null();
}

ObjectList KubeClient::list(const std::string& resource_and_query, const Deadline& deadline) {
  const std::string pages =
      resource_and_query + "&limit=" + std::to_string(kPageSize) + "&continue=";
  ObjectList listed;
  std::string next;
  for (int restarts = 0;;) {
    try {
      HttpResponse response = open(pages + text::percent_encode(next), deadline);
      const Json page = parse_json(response.read_all(deadline));
      for (const Json& item : at(page, "items")) listed.items.push_back(item);
      listed.version = text_at(page, "metadata/resourceVersion");
      listed.time = parse_timestamp(response.header("Date"));
      next = text_at(page, "metadata/continue");
      if (next.empty()) return listed;
    } catch (const ApiError& error) {
      // A 410 means that the token for the next page has expired.
      if (error.status() != 410 || ++restarts > kMaxListRestarts) throw;
      listed = {};
      next.clear();
    }
  }
}

Json KubeClient::create(const std::string& resource, const Json& object, const Deadline& deadline) {
  return parse_json(send({"POST", path_of(resource), object.dump()}, deadline).read_all(deadline));
}

ObjectList KubeClient::list_labelled(const std::string& resource, const LabelSelector& selector,
                                     const Deadline& deadline) {
  ObjectList listed = list(selector.query(resource), deadline);
  std::erase_if(listed.items, [&](const Json& object) { return !selector.matches(object); });
  return listed;
}

bool KubeClient::remove(const std::string& resource, const ObjectRef& object, int grace_seconds,
                        const Deadline& deadline) {
  // Without a name, the request would delete the whole collection.
  if (object.name.empty() || object.uid.empty()) {
    throw Error(SANDHOST_UNAVAILABLE,
                "the cluster gave no name or uid for one of its " + resource +
                    ", so it was not deleted; check any proxy in front of the API server");
  }
  const Json options{{"apiVersion", "v1"},
                     {"kind", "DeleteOptions"},
                     {"propagationPolicy", "Background"},
                     {"gracePeriodSeconds", grace_seconds},
                     {"preconditions", {{"uid", object.uid}}}};
  try {
    const std::string path = path_of(resource + "/" + text::percent_encode(object.name));
    send({"DELETE", path, options.dump()}, deadline).read_all(deadline);
    return true;
  } catch (const ApiError& error) {
    // A 409 means that the name belongs to an object with another uid.
    if (error.status() != 404 && error.status() != 409) throw;
    return false;
  }
}

RelayedStream KubeClient::exec(const std::string& pod, const Strings& command,
                               const Deadline& deadline) {
  HttpRequest request{"GET",
                      path_of("pods/" + pod + "/exec?container=sandbox&stdin=1&stdout=1&stderr=1")};
  for (const std::string& word : command)
    request.target.append("&command=").append(text::percent_encode(word));
  RelayedStream relayed;
  with_retries(
      request, [&] { relayed = open_exec_stream(*http_.route(), request, *relay_loop_, deadline); },
      deadline);
  return relayed;
}

Json KubeClient::get_if_allowed(const std::string& path, const Deadline& deadline) {
  try {
    return call_unless_absent({"GET", path}, deadline);
  } catch (const ApiError& error) {
    if (error.status() != 403) throw;
    return {};
  }
}

Json KubeClient::server_version(const Deadline& deadline) {
  return call_unless_absent({"GET", "/version"}, deadline);
}

std::pair<Json, url::HostPort> KubeClient::api_versions(const Deadline& deadline) {
  try {
    HttpResponse response = send({"GET", "/api"}, deadline);
    return {parse_json(response.read_all(deadline)), response.peer()};
  } catch (const ApiError& error) {
    if (error.status() != 403 && error.status() != 404) throw;
    return {};
  }
}

}  // namespace sandhost::bundled::gke
