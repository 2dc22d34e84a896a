#include "gke/api_error.hpp"

#include <utility>

#include "common/json.hpp"
#include "posix/strings.hpp"

namespace sandhost::bundled::gke {
namespace {

struct Diagnosis {
  sandhost_code code;
  const char* remedy = "";
};

// The API server gives most of these causes the same status, so only its text tells them apart.
Diagnosis diagnose(unsigned status, const std::string& message) {
  if (contains(message, "exceeded quota")) {
    return {SANDHOST_UNAVAILABLE,
            "; wait for sandboxes to end, lower `pool` or the limits, or raise the quota"};
  }
  if (contains(message, "RuntimeClass")) {
    return {SANDHOST_MISCONFIGURED,
            "; add a node pool with GKE Sandbox, or set the option `runtime_class` (`none` runs "
            "without gVisor)"};
  }
  if (status == 401)
    return {SANDHOST_MISCONFIGURED, "; log in again, or mend the kubeconfig's user"};
  if (status == 403 && contains(message, " cannot ")) {
    return {SANDHOST_MISCONFIGURED,
            "; check the option `namespace`, and grant this mode's Role from "
            "config/kubernetes/rbac.yaml"};
  }
  if (status == 404 && contains(message, "namespaces "))
    return {SANDHOST_MISCONFIGURED, "; make it, or set the option `namespace`"};
  // Controllers give a new namespace its service account and its quota's status a moment later.
  const bool is_too_soon = contains(message, "serviceaccount \"default\" not found") ||
                           contains(message, "status unknown for quota");
  const bool is_permanent = status == 400 || status == 403 || status == 422;
  return {is_permanent && !is_too_soon ? SANDHOST_MISCONFIGURED : SANDHOST_UNAVAILABLE};
}

// A name that is already taken is a 409 too, and only the server's text tells the two apart.
bool names_quota_conflict(unsigned status, const std::string& body) {
  return status == 409 && contains(body, "resourcequotas");
}

plugin::Error error_for(unsigned status, const std::string& body) {
  std::string message = text_at(parse_json(body), "message");
  if (message.empty()) message = trimmed(body.substr(0, 500));
  const auto [code, remedy] = diagnose(status, message);
  return {code, "the cluster answered " + std::to_string(status) + ": " + message + remedy};
}

}  // namespace

ApiError::ApiError(unsigned http_status, const std::string& body, std::string retry_after)
    : Error(error_for(http_status, body)),
      status_(http_status),
      retry_after_(std::move(retry_after)),
      is_quota_conflict_(names_quota_conflict(http_status, body)) {}

}  // namespace sandhost::bundled::gke
