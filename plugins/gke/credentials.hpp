#pragma once

#include "common/net/http.hpp"
#include "gke/kubeconfig.hpp"

namespace sandhost::bundled::gke {

// Keeps a user's token, or an exec plugin's certificate, fresh. Thread-safe.
class Credentials {
 public:
  Credentials(const Access& access, HttpClient& client) : access_(access), client_(client) {}

  // Returns a number that changes whenever they are renewed.
  unsigned add_to(Headers& headers, const Deadline& deadline);
  // The server has refused those with this number.
  void note_refused(unsigned edition, const Deadline& deadline);

 private:
  void renew(const Deadline& deadline);
  void ask_plugin(const Json& exec, const Deadline& deadline);

  const Access& access_;
  HttpClient& client_;
  std::mutex mutex_;
  std::string token_;
  unsigned edition_ = 0;
  // By the wall clock, which goes on while the machine sleeps.
  int64_t renew_at_ = 0;
};

}  // namespace sandhost::bundled::gke
