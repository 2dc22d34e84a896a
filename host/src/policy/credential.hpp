// Describes a secret that sandboxed code knows only by a placeholder, and where it may be sent.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "policy/glob.hpp"

namespace sandhost::detail {

// One entry of the config's `credentials`. A Credential says where its secret is kept, and never
// holds the secret itself.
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

  // Returns the secret's current value. Reading a file may block for any length of time. Throws
  // std::runtime_error if the secret is missing, or is not one line of at most 16 KiB.
  std::string read() const;

  // The name of the variable that holds the placeholder in a sandbox.
  std::string name;
  // The host's variable, or the file, that holds the secret. Exactly one of the two is set.
  std::string variable;
  std::string file;
  std::vector<Scope> scopes;
};

}  // namespace sandhost::detail
