// A client for the parts of the Kubernetes API that the plugin uses.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "common/json.hpp"
#include "common/net/http.hpp"
#include "common/net/relay.hpp"
#include "gke/api_error.hpp"
#include "gke/credentials.hpp"
#include "gke/kubeconfig.hpp"
#include "posix/strings.hpp"

namespace sandhost::bundled::gke {

// Selects the objects on which one label has one value.
struct LabelSelector {
  std::string key;
  std::string value;

  // Returns whether `object` has the label.
  bool matches(const Json& object) const;
  // Returns a query for the objects that have the label, such as "pods?labelSelector=...".
  std::string query(const std::string& resource) const;
};

// Identifies one object. A name can be used again, but a uid cannot.
struct ObjectRef {
  // Reads the object's metadata. A field that is missing is left empty.
  static ObjectRef of(const Json& object);

  std::string name;
  std::string uid;
};

// All the pages of a list.
struct ObjectList {
  std::vector<Json> items;
  // The resource version from which a watch can continue.
  std::string version;
  // The Unix time of the response, by the server's clock.
  int64_t time = 0;
};

// Calls the API server for one namespace. Thread-safe.
//
// A `resource` is a path within the namespace, such as "pods", "jobs/NAME" or
// "pods/NAME/log?follow=1". Each call waits and tries again when the server asks it to, and renews
// credentials that are refused. It throws ApiError for a failed response, and Error for no
// response.
class KubeClient {
 public:
  // Sends nothing yet. Throws Error if a certificate or key is not usable.
  explicit KubeClient(KubeContext context);

  // Starts a GET, and returns a response whose body can be read as it arrives.
  HttpResponse open(const std::string& resource, const Deadline& deadline);
  // Returns the object, or null if it does not exist.
  Json get(const std::string& resource, const Deadline& deadline);
  // Returns whether the object exists, and fetches only its metadata.
  bool exists(const std::string& resource, const Deadline& deadline);
  // Reads every page of a list. The argument must already have a query.
  ObjectList list(const std::string& resource_and_query, const Deadline& deadline);
  // Lists the objects that match `selector`. Each object's labels are checked here too, because a
  // proxy in front of the API server may drop the selector.
  ObjectList list_labelled(const std::string& resource, const LabelSelector& selector,
                           const Deadline& deadline);
  // Creates `object`, and returns it as the server stored it.
  Json create(const std::string& resource, const Json& object, const Deadline& deadline);
  // Deletes `object`, and never another that has taken its name. Returns false if it was already
  // gone.
  bool remove(const std::string& resource, const ObjectRef& object, int grace_seconds,
              const Deadline& deadline);
  // Runs `command` in the pod's container. The relay must not outlive this client.
  RelayedStream exec(const std::string& pod, const Strings& command, const Deadline& deadline);

  // Returns the object at `path`, which is a whole path and not one within the namespace. Returns
  // null if it does not exist or this user may not read it.
  Json get_if_allowed(const std::string& path, const Deadline& deadline);
  // Returns the server's `/version`, with fields such as `gitVersion` and `platform`.
  Json server_version(const Deadline& deadline);
  // Returns the server's `/api`, and the address that it came from. Both are empty if it is denied.
  std::pair<Json, url::HostPort> api_versions(const Deadline& deadline);
  const KubeContext& context() const { return context_; }

 private:
  std::string path_of(const std::string& resource) const;
  // Adds credentials to `request`, and calls `attempt` until it succeeds or fails for good.
  void with_retries(HttpRequest& request, const std::function<void()>& attempt,
                    const Deadline& deadline);
  HttpResponse send(HttpRequest request, const Deadline& deadline);
  Json call_unless_absent(const HttpRequest& request, const Deadline& deadline);

  const KubeContext context_;
  HttpClient http_;
  KubeCredentials credentials_;
  const std::shared_ptr<RelayLoop> relay_loop_ = start_relay_loop();
};

}  // namespace sandhost::bundled::gke
