// Secrets that the code knows only by a placeholder.
#pragma once

#include "policy/credential.hpp"
#include "policy/target.hpp"
#include "proxy/message.hpp"

namespace sandhost::detail {

// Overwrites secrets in what a server sends back, keeping its length.
class Scrubber {
 public:
  void add(std::string secret) { secrets_.push_back(std::move(secret)); }
  bool is_idle() const { return secrets_.empty(); }
  void scrub(std::string& text) const;
  // What may go on now. An end that could begin a secret is held back until more comes, or none
  // will.
  std::string pass(std::string_view piece, bool is_last);

 private:
  std::vector<std::string> secrets_;
  std::string held_;
};

// Swaps each placeholder in a request's headers and query for its secret. Returns why the request
// may not go on, or nothing. `scrubber` learns the secrets that this server may know.
std::string apply_credentials(const std::vector<Credential>& credentials,
                              const Destination& destination, bool is_secure,
                              const std::string& path, Head& request, Scrubber& scrubber);

}  // namespace sandhost::detail
