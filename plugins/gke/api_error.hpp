// The error for a request that the API server answered with a failure.
#pragma once

#include <sandhost/plugin.hpp>

#include <string>

namespace sandhost::bundled::gke {

// A failed response from the API server. The code says whether trying again may help, and the
// message ends with a remedy if one is known.
class ApiError : public plugin::Error {
 public:
  // `body` is the response's body, and `retry_after` is its Retry-After header.
  ApiError(unsigned http_status, const std::string& body, std::string retry_after = {});

  // Returns the HTTP status.
  unsigned status() const { return status_; }
  // Returns the Retry-After header, or an empty string.
  const std::string& retry_after() const { return retry_after_; }
  // Returns whether the request lost a race with another to update a quota, and did nothing.
  bool is_quota_conflict() const { return is_quota_conflict_; }

 private:
  unsigned status_;
  std::string retry_after_;
  bool is_quota_conflict_;
};

}  // namespace sandhost::bundled::gke
