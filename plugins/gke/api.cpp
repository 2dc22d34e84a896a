#include "gke/api.hpp"

#include <cstdlib>

#include "common/timestamp.hpp"
#include "text/percent.hpp"

namespace sandhost::bundled::gke {
namespace {

constexpr int kPageSize = 250;
constexpr int kMaxListRestarts = 5;
constexpr int kMaxCuts = 3;

std::pair<sandhost_code, std::string> meaning_of(unsigned status, const std::string& body) {
  std::string why = text_at(parse_json(body), "message");
  if (why.empty()) why = trimmed(body.substr(0, 500));
  why.insert(0, "the cluster answered " + std::to_string(status) + ": ");
  if (contains(why, "exceeded quota"))
    return {SANDHOST_UNAVAILABLE,
            why + "; wait for sandboxes to end, lower `pool` or the limits, or raise the quota"};
  if (contains(why, "RuntimeClass")) {
    return {SANDHOST_MISCONFIGURED, why +
                                        "; add a node pool with GKE Sandbox, or set the option "
                                        "`runtime_class` (`none` runs without gVisor)"};
  }
  if (status == 401)
    return {SANDHOST_MISCONFIGURED, why + "; log in again, or mend the kubeconfig's user"};
  if (status == 403 && contains(why, " cannot ")) {
    return {SANDHOST_MISCONFIGURED, why +
                                        "; check the option `namespace`, and grant this mode's "
                                        "Role from config/kubernetes/rbac.yaml"};
  }
  if (status == 404 && contains(why, "namespaces "))
    return {SANDHOST_MISCONFIGURED, why + "; make it, or set the option `namespace`"};
  // Controllers give a new namespace its account and its quota's status a moment later.
  const bool is_too_soon = contains(why, "serviceaccount \"default\" not found") ||
                           contains(why, "status unknown for quota");
  const bool needs_a_person = status == 400 || status == 403 || status == 422;
  return {needs_a_person && !is_too_soon ? SANDHOST_MISCONFIGURED : SANDHOST_UNAVAILABLE, why};
}

}  // namespace

Refusal::Refusal(unsigned code, const std::string& body) : Refusal(code, meaning_of(code, body)) {}

bool Label::is_on(const Json& object) const {
  const Json& labels = at(object, "metadata/labels");
  return labels.contains(key) && labels[key] == value;
}

std::string Label::select(const std::string& resource) const {
  return resource + "?labelSelector=" + text::percent_encode(key + "=" + value);
}

Identity Identity::of(const Json& object) {
  return {text_at(object, "metadata/name"), text_at(object, "metadata/uid")};
}

Api::Api(Access access)
    : access_(std::move(access)),
      client_(access_.server,
              access_.server.scheme == "https" ? std::optional(access_.tls) : std::nullopt,
              access_.proxy),
      credentials_(access_, client_) {}

std::string Api::path_of(const std::string& resource) const {
  const std::string group = resource.starts_with("jobs") ? "/apis/batch/v1" : "/api/v1";
  return group + "/namespaces/" + text::percent_encode(access_.name_space) + "/" + resource;
}

void Api::insist(HttpRequest& request, const std::function<void()>& attempt,
                 const Deadline& deadline) {
  // A POST that failed midway may have made its object all the same.
  const bool is_repeatable = request.method != "POST";
  bool was_renewed = false;
  for (int conflicts = 0, cuts = 0;;) {
    const unsigned edition = credentials_.add_to(request.headers, deadline);
    try {
      return attempt();
    } catch (const Declined& answer) {
      if (answer.status == 401 && !std::exchange(was_renewed, true)) {
        credentials_.note_refused(edition, deadline);
        continue;
      }
      // Requests that race for a quota are told to try again.
      if (answer.status == 409 && contains(answer.what(), "resourcequotas") && ++conflicts < 10)
        continue;
      const std::chrono::seconds wait(
          std::clamp(std::strtol(answer.retry_after.c_str(), nullptr, 10), 1L, 86400L));
      const bool may_repeat = answer.status == 503 || (answer.status >= 500 && is_repeatable);
      const bool is_told_to_wait =
          answer.status == 429 || (may_repeat && !answer.retry_after.empty());
      if (!is_told_to_wait || wait >= deadline.left()) throw Refusal(answer.status, answer.what());
      deadline.sleep(wait);
    } catch (const Error& error) {
      // A server or load balancer may close a kept connection just as it is used.
      if (!is_repeatable || !contains(error.what(), "closed the connection") || ++cuts > kMaxCuts)
        throw;
    }
  }
}

HttpResponse Api::send(HttpRequest request, const Deadline& deadline) {
  std::optional<HttpResponse> response;
  insist(
      request,
      [&] {
        response = client_.send(request, deadline);
        if (!response->ok())
          throw Declined(response->status(), response->read_all(deadline),
                         response->header("Retry-After"));
      },
      deadline);
  return std::move(*response);
}

HttpResponse Api::open(const std::string& resource, const Deadline& deadline) {
  return send({"GET", path_of(resource)}, deadline);
}

Json Api::call_unless_absent(const HttpRequest& request, const Deadline& deadline) {
  try {
    return parse_json(send(request, deadline).read_all(deadline));
  } catch (const Refusal& refusal) {
    if (refusal.status != 404) throw;
    return {};
  }
}

Json Api::get(const std::string& resource, const Deadline& deadline) {
  return call_unless_absent({"GET", path_of(resource)}, deadline);
}

bool Api::exists(const std::string& resource, const Deadline& deadline) {
  const Headers only_metadata{
      {"Accept", "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"}};
  return !call_unless_absent({"GET", path_of(resource), {}, only_metadata}, deadline).is_null();
}

Listing Api::list(const std::string& resource_and_query, const Deadline& deadline) {
  const std::string pages =
      resource_and_query + "&limit=" + std::to_string(kPageSize) + "&continue=";
  Listing listing;
  std::string next;
  for (int restarts = 0;;) {
    try {
      HttpResponse response = open(pages + text::percent_encode(next), deadline);
      const Json page = parse_json(response.read_all(deadline));
      for (const Json& item : at(page, "items")) listing.items.push_back(item);
      listing.version = text_at(page, "metadata/resourceVersion");
      listing.time = parse_timestamp(response.header("Date"));
      next = text_at(page, "metadata/continue");
      if (next.empty()) return listing;
    } catch (const Refusal& refusal) {
      if (refusal.status != 410 || ++restarts > kMaxListRestarts) throw;
      listing = {};
      next.clear();
    }
  }
}

Json Api::create(const std::string& resource, const Json& object, const Deadline& deadline) {
  return parse_json(send({"POST", path_of(resource), object.dump()}, deadline).read_all(deadline));
}

Listing Api::list_labelled(const std::string& resource, const Label& label,
                           const Deadline& deadline) {
  Listing listing = list(label.select(resource), deadline);
  std::erase_if(listing.items, [&](const Json& object) { return !label.is_on(object); });
  return listing;
}

bool Api::remove(const std::string& resource, const Identity& object, int grace_seconds,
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
  } catch (const Refusal& refusal) {
    // A failed precondition is a 409.
    if (refusal.status != 404 && refusal.status != 409) throw;
    return false;
  }
}

Relayed Api::exec(const std::string& pod, const Strings& command, const Deadline& deadline) {
  HttpRequest request{"GET",
                      path_of("pods/" + pod + "/exec?container=sandbox&stdin=1&stdout=1&stderr=1")};
  for (const std::string& word : command)
    request.target.append("&command=").append(text::percent_encode(word));
  Relayed relayed;
  insist(request, [&] { relayed = relays_.exec(client_, request, deadline); }, deadline);
  return relayed;
}

std::string Api::server_version(const Deadline& deadline) {
  return text_at(call_unless_absent({"GET", "/version"}, deadline), "gitVersion");
}

}  // namespace sandhost::bundled::gke
