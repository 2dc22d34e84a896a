// Describes a secret that sandboxed code knows only by a placeholder, and where it may be sent.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "policy/glob.hpp"
#include "policy/target.hpp"

namespace sandhost::detail {

// The longest that anything waits for a secret's file.
inline constexpr std::chrono::seconds kSecretTimeout{10};

// Holds an entry of the config's `credentials`. A Credential says where its secret is kept, and
// never holds the secret itself.
struct Credential {
  // The requests that may carry the secret.
  struct Scope {
    // Parses "[http://]HOST[:PORT][/PATH]", in which the path and the host's first label may be
    // patterns. Throws std::invalid_argument.
    static Scope parse(std::string text);

    Glob host;
    uint16_t port;
    // True for HTTPS, and false for plain HTTP.
    bool is_secure;
    Glob path;
  };

  // Returns the text that the code sees in place of the secret.
  std::string placeholder() const { return "sandhost-secret-" + name + "-"; }

  // Returns whether the secret may go to `destination` in any request. Such a server may know the
  // secret, so all of its responses are scrubbed.
  bool is_for_server(const Destination& destination) const;

  // Returns whether the secret may go in a request for the normalised `path` of `destination`.
  bool is_for_request(const Destination& destination, bool is_secure, std::string_view path) const;

  // Returns the secret's current value. If the secret is in a file, this must not run on the loop.
  // The wait for a pipe or a device ends at `deadline`, but a hung file system can block for
  // longer. Throws std::runtime_error if the secret is late or missing, or is not one line of at
  // most 16 KiB.
  std::string read(std::chrono::steady_clock::time_point deadline =
                       std::chrono::steady_clock::now() + kSecretTimeout) const;

  // Returns the message for a read that has missed its deadline.
  std::string timeout_message() const { return "the credential " + name + " was not read in time"; }

  // The name of the variable that holds the placeholder in a sandbox.
  std::string name;
  // The host's variable, or the file, that holds the secret. Exactly one of the two is set.
  std::string variable;
  std::string file;
  std::vector<Scope> scopes;
};

}  // namespace sandhost::detail
