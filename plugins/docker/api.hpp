#pragma once

#include "common/net/http.hpp"
#include "common/ownership.hpp"
#include "docker/discovery.hpp"

namespace sandhost::bundled::docker {

struct Answer {
  bool ok() const { return status / 100 == 2; }
  // Throws Error unless it is ok. `doing` is such as "start a container".
  const Json& require(const std::string& doing) const;
  std::string message() const { return text_at(body, "message"); }

  unsigned status;
  Json body;
  // By the engine's clock.
  int64_t time;
};

// The Engine API, at the newest version that both sides know. Thread-safe.
class Api {
 public:
  Api(const Whereabouts& engine, const Deadline& deadline);

  HttpResponse open(HttpRequest request, const Deadline& deadline);
  Answer call(HttpRequest request, const Deadline& deadline);
  static Answer read(HttpResponse& response, const Deadline& deadline);
  // Waits until the container is gone. The caller must know that `id` is one of ours.
  void remove_container(const std::string& id, const Deadline& deadline);

  std::string describe() const { return client_.address().url + ", API " + version_; }
  // A forwarded socket passes for one of this machine's too.
  bool is_on_this_machine() const { return client_.address().scheme == "unix"; }
  bool is_podman() const { return is_podman_; }

 private:
  HttpResponse send(const HttpRequest& request, const Deadline& deadline);

  HttpClient client_;
  std::string version_;
  bool is_podman_ = false;
};

// A query's `filters`.
std::string filters(const Json& wanted);

// An object's `Labels`, which are null if it has none.
Labels labels_in(const Json& labels);

}  // namespace sandhost::bundled::docker
