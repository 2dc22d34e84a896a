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

  HttpResponse open(const std::string& resource, const Patience& patience);
  // Null if there is none.
  Json get(const std::string& resource, const Patience& patience);
  bool exists(const std::string& resource, const Patience& patience);
  Listing list(const std::string& resource_and_query, const Patience& patience);
  Json create(const std::string& resource, const Json& object, const Patience& patience);
  // Returns what it was at that moment, or null if there was none.
  Json remove(const std::string& resource, int grace_seconds, const Patience& patience);
  Relayed exec(const std::string& pod, const Strings& command, const Patience& patience);

  std::string server_version(const Patience& patience);
  const Access& access() const { return access_; }

 private:
  std::string path_of(const std::string& resource) const;
  // `attempt` throws Declined.
  void insist(HttpRequest& request, const std::function<void()>& attempt, const Patience& patience);
  HttpResponse send(HttpRequest request, const Patience& patience);
  Json call_unless_absent(const HttpRequest& request, const Patience& patience);

  const Access access_;
  HttpClient client_;
  Credentials credentials_;
  Relays relays_;
};

}  // namespace sandhost::bundled::gke
