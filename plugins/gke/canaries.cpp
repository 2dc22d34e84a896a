#include "gke/canaries.hpp"

#include <algorithm>
#include <chrono>
#include <cstdint>

#include "posix/process.hpp"
#include "posix/strings.hpp"
#include "text/ip_address.hpp"

namespace sandhost::bundled::gke {
namespace {

// The kubelet expands these variables to the ClusterIP of the API server's Service. That address
// alone proves nothing: where Cilium translates it in connect(), it is dead for gVisor's own
// network stack, though the network is open.
constexpr const char* kServiceAddress = "$(KUBERNETES_SERVICE_HOST):$(KUBERNETES_SERVICE_PORT)";
constexpr const char* kEndpointsPath =
    "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes";
// The control plane's addresses change when it is upgraded.
constexpr auto kCanaryLifetime = 1min;
constexpr const char* kNoCanary =
    "no address is shown to answer, so nothing can prove that a sandbox has no network. Grant the "
    "Role sandhost-canary from config/kubernetes/rbac.yaml, set the option `canary`, or accept "
    "this with `network: unenforced` in the backend's options";

Strings ready_endpoints(const Json& slice) {
  Strings found;
  const Json& port = at(slice, "ports/0/port");
  if (!port.is_number_unsigned()) return found;
  for (const Json& endpoint : at(slice, "endpoints")) {
    if (at(endpoint, "conditions/ready") == false) continue;
    found.push_back(url::HostPort{text_at(endpoint, "addresses/0"), port.get<uint16_t>()}.text());
  }
  return found;
}

Strings advertised_addresses(const Json& versions) {
  Strings found;
  for (const Json& each : at(versions, "serverAddressByClientCIDRs"))
    found.push_back(text_at(each, "serverAddress"));
  return found;
}

}  // namespace

// A sandbox has no DNS, and its loopback is its own, so neither a name nor such an address is kept.
void Canaries::Found::add(const Strings& candidates, const std::string& why) {
  Strings usable;
  for (const std::string& candidate : candidates) {
    const auto parsed = url::HostPort::parse(candidate);
    if (!parsed || !IpAddress::parse(parsed->host) || parsed->is_loopback()) continue;
    usable.push_back(candidate);
    if (std::ranges::count(addresses, candidate) == 0) addresses.push_back(candidate);
  }
  if (!usable.empty()) evidence.push_back(join(usable, ", ") + ", " + why);
}

bool Canaries::is_off() const {
  return manifests_.options().value("network", "") == "unenforced";
}

Canaries::Found Canaries::discover(const Deadline& deadline) {
  Found found;
  const auto [versions, peer] = client_.api_versions(deadline);
  if (const Json slice = client_.get_if_allowed(kEndpointsPath, deadline); !slice.is_null()) {
    found.add(ready_endpoints(slice), "where the cluster lists its API server as ready");
  } else {
    found.add(advertised_addresses(versions), "which the API server gives as its own address");
  }
  const std::string service = get_env("KUBERNETES_SERVICE_HOST");
  // A host in a pod reaches the ClusterIP, which says nothing of a pod with another runtime.
  const bool is_service = IpAddress::parse(peer.host) == IpAddress::parse(service);
  // A host outside the cluster may reach a public endpoint, to which a private node has no route.
  const bool is_in_pod = !service.empty();
  if ((is_in_pod || !found.addresses.empty()) && (!is_service || !manifests_.has_runtime_class()))
    found.add({peer.text()}, "where the API server has just answered this host");
  return found;
}

Canaries::Found Canaries::current(const Deadline& deadline) {
  const auto lock = deadline.lock(mutex_);
  const auto now = std::chrono::system_clock::now();
  if (found_.addresses.empty() || std::chrono::abs(now - found_at_) > kCanaryLifetime) {
    found_ = discover(deadline);
    found_at_ = now;
  }
  return found_;
}

std::string Canaries::addresses(const Deadline& deadline) {
  if (is_off()) return "";
  if (std::string own = text_at(manifests_.options(), "canary"); !own.empty()) return own;
  const Found found = current(deadline);
  if (found.addresses.empty()) throw Error(SANDHOST_REFUSED, kNoCanary);
  return join(found.addresses, ",") + "," + kServiceAddress;
}

std::string Canaries::describe(const Deadline& deadline) {
  if (is_off()) return "nothing checks that sandboxes have no network";
  const std::string rule = "code runs only if its sandbox cannot reach ";
  if (const std::string own = text_at(manifests_.options(), "canary"); !own.empty())
    return rule + own + ", from the option `canary`; nothing has shown that it answers";
  const Found found = current(deadline);
  if (found.addresses.empty()) return kNoCanary;
  return rule + join(found.evidence, "; nor ") + "; nor the API server's ClusterIP";
}

}  // namespace sandhost::bundled::gke
