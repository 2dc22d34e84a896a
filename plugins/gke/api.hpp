#pragma once

#include <functional>

#include "common/net/relay.hpp"
#include "gke/credentials.hpp"

namespace sandhost::bundled::gke {

// The API server's refusal, with its cure.
class Refusal : public Error {
 public:
  Refusal(unsigned code, const std::string& body);
  unsigned status;

 private:
  Refusal(unsigned code, const std::pair<sandhost_code, std::string>& meaning)
      : Error(meaning.first, meaning.second), status(code) {}
};

struct Label {
  std::string key;
  std::string value;

  bool is_on(const Json& object) const;
  // A query for the objects that have it, such as "pods?labelSelector=...".
  std::string select(const std::string& resource) const;
};

// A name can be used again, but a uid belongs to one object for ever.
struct Identity {
  static Identity of(const Json& object);
  std::string name;
  std::string uid;
};

struct Listing {
  std::vector<Json> items;
  std::string version;
  // By the server's clock.
  int64_t time = 0;
};

// One namespace of a cluster. A `resource` is such as "pods", "jobs/NAME" or
// "pods/NAME/log?follow=1". Each call waits when told to, renews refused credentials, and throws
// Refusal. Thread-safe.
class Api {
 public:
  explicit Api(Access access);

  HttpResponse open(const std::string& resource, const Deadline& deadline);
  // Null if there is none.
  Json get(const std::string& resource, const Deadline& deadline);
  bool exists(const std::string& resource, const Deadline& deadline);
  Listing list(const std::string& resource_and_query, const Deadline& deadline);
  Json create(const std::string& resource, const Json& object, const Deadline& deadline);
  // The objects that have this label. Each one's own labels are checked, since a proxy in front of
  // the API server may drop the selector.
  Listing list_labelled(const std::string& resource, const Label& label, const Deadline& deadline);
  // Deletes that very object, and never another that has taken its name. Returns false if it had
  // already gone.
  bool remove(const std::string& resource, const Identity& object, int grace_seconds,
              const Deadline& deadline);
  Relayed exec(const std::string& pod, const Strings& command, const Deadline& deadline);

  std::string server_version(const Deadline& deadline);
  const Access& access() const { return access_; }

 private:
  std::string path_of(const std::string& resource) const;
  // `attempt` throws Declined.
  void insist(HttpRequest& request, const std::function<void()>& attempt, const Deadline& deadline);
  HttpResponse send(HttpRequest request, const Deadline& deadline);
  Json call_unless_absent(const HttpRequest& request, const Deadline& deadline);

  const Access access_;
  HttpClient client_;
  Credentials credentials_;
  Relays relays_;
};

}  // namespace sandhost::bundled::gke
