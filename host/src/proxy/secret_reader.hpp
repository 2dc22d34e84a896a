// Reads the secrets that a proxied request needs, without blocking the loop.
#pragma once

#include <memory>
#include <vector>

#include "base/strings.hpp"
#include "policy/credential.hpp"
#include "policy/target.hpp"
#include "proxy/connection_io.hpp"
#include "runtime/blocking_pool.hpp"
#include "runtime/task.hpp"

namespace sandhost::detail {

// Reads a secret afresh for each request, so that a rotated secret takes effect at once. Each
// credential has a lane of its own in the blocking pool, one job wide. A file that stalls therefore
// holds one thread, and delays only the requests to that credential's servers.
class SecretReader {
 public:
  // Any thread may make or destroy a reader. `pool` is used only by `read_for`.
  SecretReader(BlockingPool& pool, std::shared_ptr<const std::vector<Credential>> credentials);

  // Returns an element for each credential: its secret if it is for `destination`,
  // and otherwise an empty string. Call this on the loop. Throws std::runtime_error if a secret
  // cannot be read within kSecretTimeout, or if the connection behind `io` ends first.
  Task<Strings> read_for(const Destination& destination, ConnectionIo& io) const;

 private:
  Task<std::string> read_file(size_t index, ConnectionIo& io) const;

  BlockingPool& pool_;
  std::shared_ptr<const std::vector<Credential>> credentials_;
  std::vector<BlockingLane> lanes_;
};

}  // namespace sandhost::detail
